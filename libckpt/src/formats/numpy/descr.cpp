#include "formats/numpy/descr.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "formats/dtypes.h"
#include "formats/storage/view.h"

namespace ckpt::formats::numpy {
namespace {

constexpr auto kCodes = std::to_array<Spelling>({
    {DType::boolean, "b1"},
    {DType::uint8, "u1"},
    {DType::uint16, "u2"},
    {DType::uint32, "u4"},
    {DType::uint64, "u8"},
    {DType::int8, "i1"},
    {DType::int16, "i2"},
    {DType::int32, "i4"},
    {DType::int64, "i8"},
    {DType::float16, "f2"},
    {DType::float32, "f4"},
    {DType::float64, "f8"},
    {DType::complex64, "c8"},
    {DType::complex128, "c16"},
});

// "<U5" is five characters of four bytes; in "<M8[ns]" and all others the number counts bytes.
std::optional<std::uint64_t> simple_size(const std::string& descr) {
  if (descr.starts_with("|O")) return std::nullopt;
  std::uint32_t count = 0;
  if (descr.size() < 3 ||
      std::from_chars(&descr[2], descr.data() + descr.size(), count).ec != std::errc()) {
    fail(ErrorKind::unsupported, "has the NumPy type {}, which libckpt does not know", repr(descr));
  }
  return std::uint64_t{count} * (descr[1] == 'U' ? 4 : 1);
}

}  // namespace

std::optional<DType> dtype_of_code(std::string_view code) { return find_dtype(kCodes, code); }

std::optional<std::string_view> code_of(DType dtype) { return find_name(kCodes, dtype); }

char byte_order_of(DType dtype) { return info(dtype).bits == 8 ? '|' : '<'; }

std::optional<std::uint64_t> element_size(const Node& descr) {
  if (descr.is(Kind::text)) return simple_size(descr.as_text());
  std::uint64_t total = 0;
  // A field is a name, a description and perhaps a shape.
  for (const Node& field : descr.items()) {
    const std::optional<std::uint64_t> size = element_size(field[1]);
    if (!size) return std::nullopt;
    Tensor bytes{DType::uint8, field.find(2) ? storage::shape_of(field[2]) : Shape()};
    bytes.shape.push_back(*size);
    total += bytes.byte_size();
  }
  return total;
}

}  // namespace ckpt::formats::numpy
