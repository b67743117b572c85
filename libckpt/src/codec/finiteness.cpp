#include <ckpt/source.h>

#include "codec/kernels.h"

namespace ckpt {
namespace {

// Under (bits ^ flip) & mask, NaN sorts above infinity and infinity above all numbers.
struct SpecialValues {
  std::uint64_t mask;
  std::uint64_t first_nan;
  bool has_infinity;  // Just below first_nan.
  std::uint64_t flip = 0;
};

std::optional<SpecialValues> special_values(DType dtype) {
  switch (dtype) {
    case DType::float64: return SpecialValues{0x7fff'ffff'ffff'ffff, 0x7ff0'0000'0000'0001, true};
    case DType::float32: return SpecialValues{0x7fff'ffff, 0x7f80'0001, true};
    case DType::bfloat16: return SpecialValues{0x7fff, 0x7f81, true};
    case DType::float16: return SpecialValues{0x7fff, 0x7c01, true};
    case DType::float8_e5m2: return SpecialValues{0x7f, 0x7d, true};
    case DType::float8_e4m3fn: return SpecialValues{0x7f, 0x7f, false};
    case DType::float8_e8m0fnu: return SpecialValues{0xff, 0xff, false};
    case DType::float8_e4m3fnuz:
    case DType::float8_e5m2fnuz: return SpecialValues{0xff, 0xff, false, 0x7f};
    default: return std::nullopt;
  }
}

}  // namespace

Finiteness finiteness(DType dtype, Bytes elements) {
  const std::optional<SpecialValues> special = special_values(component(dtype));
  if (!special) return Finiteness::finite;
  const unsigned width = info(component(dtype)).bits / 8;
  const std::uint64_t largest =
      codec::kernels().largest(reinterpret_cast<const codec::Byte*>(elements.data()),
                               {elements.size() / width, width}, special->flip, special->mask);
  if (largest >= special->first_nan) return Finiteness::has_nan;
  const bool infinite = special->has_infinity && largest + 1 == special->first_nan;
  return infinite ? Finiteness::has_infinity : Finiteness::finite;
}

}  // namespace ckpt
