#include "formats/burn/burn.h"

namespace ckpt::formats::burn {

std::optional<Checkpoint> open(const Input&, const OpenOptions&) { return std::nullopt; }
void write(const Checkpoint&, OutputStream&, const SaveOptions&) {
  throw Error(ErrorKind::unsupported, "this format cannot be written yet");
}

}  // namespace ckpt::formats::burn
