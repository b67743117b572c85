#include "formats/torch/names.h"

#include <algorithm>
#include <cctype>

#include "core/fail.h"
#include "formats/dtypes.h"

namespace ckpt::formats::torch {
namespace {

constexpr std::string_view kSuffix = "Storage";

constexpr auto kStorageTypes = std::to_array<Spelling>({
    {DType::float32, "Float"},
    {DType::bfloat16, "BFloat16"},
    {DType::float16, "Half"},
    {DType::float64, "Double"},
    {DType::int64, "Long"},
    {DType::int32, "Int"},
    {DType::int16, "Short"},
    {DType::int8, "Char"},
    {DType::uint8, "Byte"},
    {DType::boolean, "Bool"},
    {DType::complex64, "ComplexFloat"},
    {DType::complex128, "ComplexDouble"},
    {DType::qint8, "QInt8"},
    {DType::quint8, "QUInt8"},
    {DType::qint32, "QInt32"},
    {DType::quint4x2, "QUInt4x2"},
    {DType::quint2x4, "QUInt2x4"},
});

DType known_dtype(std::string_view name, const Node& reference) {
  if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  fail(ErrorKind::unsupported, "holds tensors of type {}; a newer libckpt may read them",
       repr(reference));
}

}  // namespace

DType dtype_of(const Node& reference) { return known_dtype(reference.object().name, reference); }

DType dtype_of_storage(const Node& reference) {
  std::string_view stem = reference.object().name;
  if (stem.ends_with(kSuffix)) stem.remove_suffix(kSuffix.size());
  if (const std::optional<DType> dtype = find_dtype(kStorageTypes, stem)) return *dtype;
  if (stem == "Untyped" || stem == "_Untyped") return DType::uint8;
  if (stem == "ComplexHalf") return DType::complex32;
  // LibTorch makes up classes for the newer dtypes: UInt16Storage, Float8_e5m2Storage.
  std::string lower(stem);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xff));
  return known_dtype(lower, reference);
}

std::optional<std::string> storage_class_of(DType dtype) {
  const std::optional<std::string_view> stem = find_name(kStorageTypes, dtype);
  if (!stem) return std::nullopt;
  return std::string(*stem).append(kSuffix);
}

}  // namespace ckpt::formats::torch
