// Coding one plane: an array of bytes that are alike, such as the exponents of a block.
#pragma once

#include "codec/kernels.h"

namespace ckpt::codec {

enum class Method : Byte { raw, constant, zstd, shifted, tier };

// How deeply planes may nest within planes.
inline constexpr unsigned kDeepestPlane = 16;

// `out` needs this much room, though at most count + 1 bytes of it are used in the end.
constexpr std::size_t encoding_room(std::size_t count) { return 2 * count + 1024; }

// Returns the end of what it wrote, or null if the plane is best left raw. `try_zstd` looks for
// repeated sequences, which is slow and pays only for integers.
Byte* encode_plane(const Byte* plane, std::size_t count, bool try_zstd, Byte* out);
// Codes values that are 0 or 1.
Byte* encode_flags(const Byte* flags, std::size_t count, Byte* out);

// Reads coded data, which is followed by kSlack readable bytes. Throws `corrupt`.
class PlaneReader {
 public:
  PlaneReader(const Byte* begin, const Byte* end) : next_(begin), end_(end) {}

  const Byte* take(std::size_t count);
  std::uint32_t take_count(std::size_t largest);
  void finish() const;

  // Returns `room`, filled, or the place of a raw plane in the coded data.
  const Byte* plane(std::size_t count, Byte* room, unsigned depth = 0);
  // Values of `bits` bits each.
  void fields(std::size_t count, unsigned bits, Byte* values, unsigned depth = 0);

 private:
  unsigned take_bits(unsigned largest);
  void zstd(std::size_t count, Byte* values);
  void shifted(std::size_t count, Byte* values, unsigned depth);
  void tier(std::size_t count, Byte* values, unsigned depth);

  const Byte* next_;
  const Byte* end_;
};

[[noreturn]] void fail_to_decode();

}  // namespace ckpt::codec
