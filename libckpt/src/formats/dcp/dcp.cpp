#include "formats/dcp/dcp.h"

namespace ckpt::formats::dcp {

std::optional<Checkpoint> open_directory(const std::filesystem::path&, const OpenOptions&) {
  return std::nullopt;
}

}  // namespace ckpt::formats::dcp
