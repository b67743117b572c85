// The codec's inner loops. Every SIMD target gives the same results.
//
// Arrays of single bytes (planes, codes, escapes) may be read and written up to kSlack bytes past
// their end. Arrays of elements are the caller's memory and are never overrun.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "codec/xxh3.h"

namespace ckpt::codec {

using Byte = std::uint8_t;

inline constexpr std::size_t kSlack = 128;
inline constexpr std::size_t kCacheLine = 64;

// `count` elements of `width` bytes: 1, 2, 4 or 8.
struct Elements {
  std::size_t count;
  unsigned width;
};

struct Kernels {
  const Xxh3* xxh3;

  // Between elements and one plane for each of their bytes. `is_float` moves the sign out of the
  // top plane, which leaves a whole byte of exponent there. Planes are not overrun by split().
  void (*split)(const Byte* elements, Elements shape, bool is_float, Byte* const* planes);
  // join() writes the elements to `echo` too, past the caches, unless that is null. It must be
  // aligned to a cache line.
  void (*join)(const Byte* const* planes, Elements shape, bool is_float, Byte* elements,
               Byte* echo);

  // Between values and their `bits` (1, 2 or 4) from bit `shift` on, packed. unpack() adds to
  // `values` if `merge` is set.
  void (*pack)(const Byte* values, std::size_t count, unsigned shift, unsigned bits, Byte* packed);
  void (*unpack)(const Byte* packed, std::size_t count, unsigned shift, unsigned bits, bool merge,
                 Byte* values);
  void (*shift_right)(const Byte* values, std::size_t count, unsigned bits, Byte* out);
  // values |= high << bits
  void (*merge_high)(const Byte* high, std::size_t count, unsigned bits, Byte* values);

  // Gives symbols[i] the code i + 1, and any other value the code 0 and a place in `escapes`.
  // There are 2^bits - 1 different symbols, for 1 to 3 bits. Returns the number of escapes.
  std::size_t (*classify)(const Byte* values, std::size_t count, const Byte* symbols, unsigned bits,
                          Byte* codes, Byte* escapes);
  // The reverse. `table` has 16 bytes and maps codes to symbols; `values` may be `codes`. False if
  // the codes do not call for exactly `escape_count` escapes.
  bool (*resolve)(const Byte* codes, std::size_t count, const Byte* table, const Byte* escapes,
                  std::size_t escape_count, Byte* values);

  // The code is 1 where all planes are zero, and 0 elsewhere.
  void (*mark_zeros)(const Byte* const* planes, Elements shape, Byte* codes);
  // Copies the values whose code is 0 and returns their number.
  std::size_t (*compact)(const Byte* values, const Byte* codes, std::size_t count, Byte* kept);

  // Between elements and their distance from predicted ones. Either output may be an input.
  void (*subtract)(const Byte* elements, const Byte* predicted, Elements shape, Byte* residuals);
  void (*add)(const Byte* residuals, const Byte* predicted, Elements shape, Byte* elements);
  // Predicts float32 from bfloat16 or float16.
  void (*widen)(const Byte* halves, std::size_t count, bool is_float16, Byte* singles);

  // The largest (element ^ flip) & mask.
  std::uint64_t (*largest)(const Byte* elements, Elements shape, std::uint64_t flip,
                           std::uint64_t mask);
};

// The best for this CPU.
const Kernels& kernels();

// The Highway targets that were compiled and that this CPU can run.
std::vector<std::int64_t> runnable_targets();

}  // namespace ckpt::codec
