#include "formats/huggingface/huggingface.h"

namespace ckpt::formats::huggingface {

std::optional<Checkpoint> open(const Input&, const OpenOptions&) { return std::nullopt; }
std::optional<Checkpoint> open_directory(const std::filesystem::path&, const OpenOptions&) {
  return std::nullopt;
}

}  // namespace ckpt::formats::huggingface
