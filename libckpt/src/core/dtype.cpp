#include <ckpt/dtype.h>

#include <algorithm>
#include <array>

namespace ckpt {
namespace {

using Class = DTypeClass;

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::boolean, "bool", 8, Class::boolean},
    {DType::uint8, "uint8", 8, Class::unsigned_integer},
    {DType::uint16, "uint16", 16, Class::unsigned_integer},
    {DType::uint32, "uint32", 32, Class::unsigned_integer},
    {DType::uint64, "uint64", 64, Class::unsigned_integer},
    {DType::int8, "int8", 8, Class::signed_integer},
    {DType::int16, "int16", 16, Class::signed_integer},
    {DType::int32, "int32", 32, Class::signed_integer},
    {DType::int64, "int64", 64, Class::signed_integer},
    {DType::float16, "float16", 16, Class::real},
    {DType::bfloat16, "bfloat16", 16, Class::real},
    {DType::float32, "float32", 32, Class::real},
    {DType::float64, "float64", 64, Class::real},
    {DType::complex32, "complex32", 32, Class::complex},
    {DType::complex64, "complex64", 64, Class::complex},
    {DType::complex128, "complex128", 128, Class::complex},
    {DType::float8_e4m3fn, "float8_e4m3fn", 8, Class::real},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", 8, Class::real},
    {DType::float8_e5m2, "float8_e5m2", 8, Class::real},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", 8, Class::real},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 8, Class::real},
    {DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", 8, Class::real},
    {DType::float4_e2m1fn, "float4_e2m1fn", 4, Class::real},
    {DType::float6_e2m3, "float6_e2m3", 6, Class::real},
    {DType::float6_e3m2, "float6_e3m2", 6, Class::real},
    {DType::qint8, "qint8", 8, Class::quantized},
    {DType::quint8, "quint8", 8, Class::quantized},
    {DType::qint32, "qint32", 32, Class::quantized},
    {DType::quint4x2, "quint4x2", 4, Class::quantized},
    {DType::quint2x4, "quint2x4", 2, Class::quantized},
    {DType::bits8, "bits8", 8, Class::opaque},
    {DType::bits16, "bits16", 16, Class::opaque},
    {DType::bits1x8, "bits1x8", 8, Class::opaque},
    {DType::bits2x4, "bits2x4", 8, Class::opaque},
    {DType::bits4x2, "bits4x2", 8, Class::opaque},
    {DType::uint1, "uint1", 8, Class::opaque},
    {DType::uint2, "uint2", 8, Class::opaque},
    {DType::uint3, "uint3", 8, Class::opaque},
    {DType::uint4, "uint4", 8, Class::opaque},
    {DType::uint5, "uint5", 8, Class::opaque},
    {DType::uint6, "uint6", 8, Class::opaque},
    {DType::uint7, "uint7", 8, Class::opaque},
    {DType::int1, "int1", 8, Class::opaque},
    {DType::int2, "int2", 8, Class::opaque},
    {DType::int3, "int3", 8, Class::opaque},
    {DType::int4, "int4", 8, Class::opaque},
    {DType::int5, "int5", 8, Class::opaque},
    {DType::int6, "int6", 8, Class::opaque},
    {DType::int7, "int7", 8, Class::opaque},
});

static_assert(std::ranges::is_sorted(kDTypes, {}, &DTypeInfo::dtype) &&
                  kDTypes.size() == static_cast<std::size_t>(DType::int7) + 1,
              "one row for each DType, in order");

}  // namespace

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

std::span<const DTypeInfo> all_dtypes() { return kDTypes; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

DType component(DType dtype) {
  switch (dtype) {
    case DType::complex32: return DType::float16;
    case DType::complex64: return DType::float32;
    case DType::complex128: return DType::float64;
    default: return dtype;
  }
}

}  // namespace ckpt
