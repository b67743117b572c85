#pragma once

#include <ckpt/source.h>

#include <optional>
#include <string>

namespace ckpt::codec {

// One frame. Returns its size, or nothing if it does not fit `out`.
std::optional<std::size_t> zstd_compress(Bytes bytes, MutableBytes out);

// Throws `corrupt` unless the frame holds exactly out.size() bytes.
void zstd_decompress(Bytes frame, MutableBytes out);
// For a frame that states its size. Throws `limit` if that is more than `largest`.
std::string zstd_decompress(Bytes frame, std::uint64_t largest);

}  // namespace ckpt::codec
