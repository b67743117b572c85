// Lossless coding of one block of a tensor: bytes in, bytes out (docs/format.md, "Coded blocks").
#pragma once

#include <ckpt/source.h>

#include "codec/kernels.h"
#include "core/bytes.h"

namespace ckpt::codec {

inline constexpr std::size_t kBlockSize = 128 << 10;

// How to look at a block. It affects only how small the result is.
struct Layout {
  enum class Content : std::uint8_t { floats, integers, residuals };

  unsigned width = 1;  // 1, 2, 4 or 8 bytes; it divides the block's size.
  Content content = Content::integers;
};

Layout layout_of(DType dtype);

// Appends at most block.size() + 1 bytes to `out`. Returns true if the exponents, which it has at
// hand, rule out NaN and infinity.
bool encode_block(Bytes block, Layout layout, Buffer& out);

// `coded` must be followed by kSlack readable bytes. Throws `corrupt` unless it decodes to exactly
// block.size() bytes. An `echo`, which is aligned to kCacheLine, gets them too, past the caches.
void decode_block(Bytes coded, MutableBytes block, MutableBytes echo = {});

}  // namespace ckpt::codec
