#include <ckpt/error.h>

#include <algorithm>

#include "codec/plane.h"
#include "codec/scratch.h"
#include "codec/zstd.h"

namespace ckpt::codec {

void fail_to_decode() {
  throw Error(ErrorKind::corrupt, "its data is damaged: it does not decode");
}

const Byte* PlaneReader::take(std::size_t count) {
  if (count > static_cast<std::size_t>(end_ - next_)) fail_to_decode();
  next_ += count;
  return next_ - count;
}

std::uint32_t PlaneReader::take_count(std::size_t largest) {
  const auto count = load<std::uint32_t>(take(4));
  if (count > largest) fail_to_decode();
  return count;
}

unsigned PlaneReader::take_bits(unsigned largest) {
  const unsigned bits = *take(1);
  if (bits == 0 || bits > largest) fail_to_decode();
  return bits;
}

void PlaneReader::finish() const {
  if (next_ != end_) fail_to_decode();
}

const Byte* PlaneReader::plane(std::size_t count, Byte* room, unsigned depth) {
  if (depth > kDeepestPlane) fail_to_decode();
  switch (static_cast<Method>(*take(1))) {
    case Method::raw: return take(count);
    case Method::constant: std::fill_n(room, count, *take(1)); return room;
    case Method::zstd: zstd(count, room); return room;
    case Method::shifted: shifted(count, room, depth + 1); return room;
    case Method::tier: tier(count, room, depth + 1); return room;
  }
  fail_to_decode();
}

void PlaneReader::fields(std::size_t count, unsigned bits, Byte* values, unsigned depth) {
  unsigned shift = 0;
  for (const unsigned part : {4U, 2U, 1U}) {
    if ((bits & part) == 0) continue;
    const std::size_t size = ceil_div(count * part, 8);
    const Scratch room(size);
    kernels().unpack(plane(size, room.data(), depth), count, shift, part, shift != 0, values);
    shift += part;
  }
}

void PlaneReader::zstd(std::size_t count, Byte* values) {
  const std::size_t size = take_count(kBlockSize);
  zstd_decompress(std::as_bytes(std::span(take(size), size)),
                  std::as_writable_bytes(std::span(values, count)));
}

void PlaneReader::shifted(std::size_t count, Byte* values, unsigned depth) {
  const unsigned bits = take_bits(7);
  fields(count, bits, values, depth);
  const Scratch room(count);
  kernels().merge_high(plane(count, room.data(), depth), count, bits, values);
}

void PlaneReader::tier(std::size_t count, Byte* values, unsigned depth) {
  const unsigned bits = take_bits(3);
  const std::size_t symbols = (1U << bits) - 1;
  std::array<Byte, 16> table{};
  std::copy_n(take(symbols), symbols, table.begin() + 1);
  const std::size_t escape_count = take_count(count);
  fields(count, bits, values, depth);
  const Scratch room(escape_count);
  const Byte* escapes = plane(escape_count, room.data(), depth);
  if (!kernels().resolve(values, count, table.data(), escapes, escape_count, values)) {
    fail_to_decode();
  }
}

}  // namespace ckpt::codec
