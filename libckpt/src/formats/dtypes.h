// What the formats' ways of naming dtypes have in common.
#pragma once

#include <ckpt/tree.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

namespace ckpt::formats {

struct Spelling {
  DType dtype;
  std::string_view name;
};

// In both of these the first match counts.
inline std::optional<DType> find_dtype(std::span<const Spelling> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Spelling::name);
  return found == table.end() ? std::nullopt : std::optional(found->dtype);
}
inline std::optional<std::string_view> find_name(std::span<const Spelling> table, DType dtype) {
  const auto found = std::ranges::find(table, dtype, &Spelling::dtype);
  return found == table.end() ? std::nullopt : std::optional(found->name);
}

// Burn and safetensors both call Rust's number types by their names, in capitals.
inline constexpr auto kRustNumbers = std::to_array<Spelling>({
    {DType::float32, "F32"},
    {DType::bfloat16, "BF16"},
    {DType::float16, "F16"},
    {DType::float64, "F64"},
    {DType::int64, "I64"},
    {DType::int32, "I32"},
    {DType::int16, "I16"},
    {DType::int8, "I8"},
    {DType::uint64, "U64"},
    {DType::uint32, "U32"},
    {DType::uint16, "U16"},
    {DType::uint8, "U8"},
});

template <std::size_t kCount>
constexpr auto rust_numbers_and(const Spelling (&others)[kCount]) {
  std::array<Spelling, kRustNumbers.size() + kCount> all{};
  std::ranges::copy(others, std::ranges::copy(kRustNumbers, all.begin()).out);
  return all;
}

// safetensors counts 4-bit floats singly; PyTorch has them only in pairs.
inline void pair_up_float4(Tensor& tensor) {
  if (tensor.dtype != DType::float4_e2m1fn || tensor.shape.empty()) return;
  if (tensor.shape.back() % 2 != 0) return;
  tensor.dtype = DType::float4_e2m1fn_x2;
  tensor.shape.back() /= 2;
}

}  // namespace ckpt::formats
