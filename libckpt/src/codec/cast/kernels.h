// The vector loops behind cast.h. They take whole groups of values, at any alignment.
#pragma once

#include <ckpt/dtype.h>

#include <cstddef>

#include "codec/cast/minifloat.h"

namespace ckpt::codec {

// Every `count` below is a multiple of this.
inline constexpr std::size_t kCastGroup = 64;

// Gives a byte to each value of 2, 4 or 6 bits. The first value lies in the lowest bits.
void unpack_values(unsigned bits, const std::byte* in, std::byte* out, std::size_t count);

// Packed dtypes come unpacked. `dtype` is neither complex nor opaque.
void decode_values(DType dtype, const std::byte* in, float* out, std::size_t count);
// Only for the dtypes of 32 and 64 bits.
void decode_values(DType dtype, const std::byte* in, double* out, std::size_t count);

// Both return false if a value is beyond the target's range.
bool encode_values(const Minifloat& format, const float* in, std::byte* out, std::size_t count);
bool demote_values(const double* in, float* out, std::size_t count);

// Calls `visit` with a zero of the C++ type that holds one value of an integer or quantized dtype.
template <class Visit>
decltype(auto) with_integer_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::uint16: return visit(std::uint16_t{});
    case DType::uint32: return visit(std::uint32_t{});
    case DType::uint64: return visit(std::uint64_t{});
    case DType::qint8:
    case DType::int8: return visit(std::int8_t{});
    case DType::int16: return visit(std::int16_t{});
    case DType::qint32:
    case DType::int32: return visit(std::int32_t{});
    case DType::int64: return visit(std::int64_t{});
    default: return visit(std::uint8_t{});
  }
}

}  // namespace ckpt::codec
