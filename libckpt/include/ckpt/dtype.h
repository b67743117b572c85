#pragma once

#include <ckpt/export.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace CKPT_PUBLIC ckpt {

// Every element type of PyTorch and safetensors, under PyTorch's names. Elements are little-endian.
// clang-format off
enum class DType : std::uint8_t {
  boolean,
  uint8, uint16, uint32, uint64,
  int8, int16, int32, int64,
  float16, bfloat16, float32, float64,
  complex32, complex64, complex128,
  float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu,
  float4_e2m1fn_x2,                          // One element is a byte that holds two values.
  float4_e2m1fn, float6_e2m3, float6_e3m2,   // Packed; the shape counts values.
  qint8, quint8, qint32,
  quint4x2, quint2x4,                        // Packed; the shape counts values.
  bits8, bits16, bits1x8, bits2x4, bits4x2,
  uint1, uint2, uint3, uint4, uint5, uint6, uint7,  // A byte each, as in PyTorch.
  int1, int2, int3, int4, int5, int6, int7,
};
// clang-format on

enum class DTypeClass : std::uint8_t {
  boolean,
  unsigned_integer,
  signed_integer,
  real,
  complex,
  quantized,
  opaque,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // "float32", "bool"
  unsigned bits;          // Of one element.
  DTypeClass type_class;
};

const DTypeInfo& info(DType dtype);
std::span<const DTypeInfo> all_dtypes();
std::optional<DType> dtype_named(std::string_view name);

inline std::string_view name(DType dtype) { return info(dtype).name; }

// The type of the real and imaginary parts of a complex dtype; any other dtype is its own.
DType component(DType dtype);

}  // namespace CKPT_PUBLIC ckpt
