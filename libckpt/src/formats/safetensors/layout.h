// What reading and writing share of the safetensors format: a length, a JSON header, then the data.
#pragma once

#include "formats/dtypes.h"

namespace ckpt::formats::safetensors {

inline constexpr std::size_t kLengthSize = 8;
// The reference implementation's limit.
inline constexpr std::uint64_t kLargestHeader = 100'000'000;
// White space that no JSON library would write.
inline constexpr std::string_view kUntouchedEnding = " \t}";

inline constexpr auto kDTypes = rust_numbers_and({
    {DType::boolean, "BOOL"},
    {DType::complex64, "C64"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    {DType::float6_e2m3, "F6_E2M3"},
    {DType::float6_e3m2, "F6_E3M2"},
    {DType::float4_e2m1fn, "F4"},
    {DType::float4_e2m1fn_x2, "F4"},
});

inline bool fills_whole_bytes(const Tensor& tensor) {
  return tensor.element_count() % 8 * info(tensor.dtype).bits % 8 == 0;
}

}  // namespace ckpt::formats::safetensors
