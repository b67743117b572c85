#include "ops/examine/values.h"

#include <ckpt/cast.h>

#include "core/fail.h"

namespace ckpt::examine {
namespace {

unsigned bits_per_value(DType dtype) {
  return dtype == DType::float4_e2m1fn_x2 ? 4 : info(component(dtype)).bits;
}

}  // namespace

Values::Values(const Tensor& tensor, std::string_view path)
    : source_(*tensor.source), dtype_(tensor.dtype), path_(path), count_(count_values(tensor)) {}

std::size_t Values::width() const { return ceil_div(bits_per_value(dtype_), 8); }

Bytes Values::read(std::uint64_t first, std::size_t length, MutableBytes scratch) const {
  const unsigned bits = bits_per_value(dtype_);
  return naming_path(path_, [&] {
    return source_.view(first / 8 * bits, scratch.first(ceil_div(length * bits, 8)));
  });
}

void Values::widen(Bytes bytes, std::size_t first, std::span<double> out) const {
  ckpt::widen(dtype_, bytes.subspan(first / 8 * bits_per_value(dtype_)), out);
}

void Values::check() const {
  naming_path(path_, [&] { source_.check(); });
}

std::uint64_t count_values(const Tensor& tensor) {
  return tensor.element_count() * (info(tensor.dtype).bits / bits_per_value(tensor.dtype));
}

bool holds_numbers(const Tensor& tensor) {
  return tensor.source && info(tensor.dtype).type_class != DTypeClass::opaque;
}

}  // namespace ckpt::examine
