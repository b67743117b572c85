// Burnpack: magic, a 16-bit version, a 32-bit length, that many bytes of CBOR, then aligned
// tensors.
#pragma once

#include "core/bytes.h"
#include "formats/input.h"

namespace ckpt::formats::burn {

inline constexpr std::string_view kBurnpackMagic = "NRUB";
inline constexpr std::uint16_t kBurnpackVersion = 1;
inline constexpr std::size_t kBurnpackPrefixSize = 10;
inline constexpr std::size_t kBurnpackAlignment = 256;

constexpr std::uint64_t aligned(std::uint64_t offset) {
  return ceil_div(offset, kBurnpackAlignment) * kBurnpackAlignment;
}

Checkpoint read_burnpack(const Input& input);
void write_burnpack(const Checkpoint& checkpoint, OutputStream& output, const Work& work);

}  // namespace ckpt::formats::burn
