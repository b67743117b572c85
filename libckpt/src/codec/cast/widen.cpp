#include <ckpt/cast.h>

#include <algorithm>
#include <array>

#include "codec/cast/kernels.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {
namespace {

using codec::kCastGroup;

// Values that take two steps do so in blocks that stay in the first-level cache.
constexpr std::size_t kBlock = 1024;

unsigned value_bits(DType dtype) {
  return dtype == DType::float4_e2m1fn_x2 ? 4 : info(component(dtype)).bits;
}

void widen_block(DType dtype, const std::byte* in, float* out, std::size_t count) {
  std::array<std::byte, kBlock> unpacked;
  if (value_bits(dtype) < 8) {
    codec::unpack_values(value_bits(dtype), in, unpacked.data(), count);
    in = unpacked.data();
  }
  codec::decode_values(dtype, in, out, count);
}

void widen_block(DType dtype, const std::byte* in, double* out, std::size_t count) {
  if (value_bits(dtype) >= 32) return codec::decode_values(dtype, in, out, count);
  alignas(64) std::array<float, kBlock> exact;
  widen_block(dtype, in, exact.data(), count);
  codec::decode_values(DType::float32, reinterpret_cast<std::byte*>(exact.data()), out, count);
}

template <class Wide>
void widen_all(DType dtype, Bytes elements, std::span<Wide> out) {
  if (out.size() > value_count(dtype, elements.size())) {
    fail(ErrorKind::mismatch, "{} bytes of {} do not hold {} numbers", elements.size(), name(dtype),
         out.size());
  }
  const unsigned bits = value_bits(dtype);
  while (out.size() >= kCastGroup) {
    const std::size_t count = std::min(kBlock, out.size() / kCastGroup * kCastGroup);
    widen_block(component(dtype), elements.data(), out.data(), count);
    elements = elements.subspan(count * bits / 8);
    out = out.subspan(count);
  }
  if (out.empty()) return;
  std::array<std::byte, kCastGroup * sizeof(double)> padded{};
  std::array<Wide, kCastGroup> last;
  std::memcpy(padded.data(), elements.data(), ceil_div(out.size() * bits, 8));
  widen_block(component(dtype), padded.data(), last.data(), kCastGroup);
  std::memcpy(out.data(), last.data(), out.size_bytes());
}

}  // namespace

std::uint64_t value_count(DType dtype, std::uint64_t byte_count) {
  return info(dtype).type_class == DTypeClass::opaque ? 0 : byte_count * 8 / value_bits(dtype);
}

void widen(DType dtype, Bytes elements, std::span<float> out) { widen_all(dtype, elements, out); }
void widen(DType dtype, Bytes elements, std::span<double> out) { widen_all(dtype, elements, out); }

}  // namespace ckpt
