#pragma once

#include <ckpt/dtype.h>

#include <cmath>
#include <optional>

namespace ckpt::codec {

// A float that is narrower than float32: a sign bit, then exponent and mantissa.
struct Minifloat {
  enum class Specials : std::uint8_t {
    ieee,           // The highest exponent means infinity or NaN.
    highest_code,   // All ones mean NaN.
    negative_zero,  // The sign bit alone means NaN.
    none,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  int magnitude_bits() const { return exponent_bits + mantissa_bits; }
  std::int32_t sign_bit() const { return 1 << magnitude_bits(); }

  std::int32_t largest_finite_code() const {
    if (specials == Specials::ieee) return sign_bit() - 1 - (1 << mantissa_bits);
    return sign_bit() - (specials == Specials::highest_code ? 2 : 1);
  }

  double largest() const {
    const std::int32_t code = largest_finite_code(), one = 1 << mantissa_bits;
    return std::ldexp(one + code % one, code / one - bias - mantissa_bits);
  }
  double smallest() const { return std::ldexp(1.0, 1 - bias - mantissa_bits); }
};

inline std::optional<Minifloat> minifloat_of(DType dtype) {
  using enum Minifloat::Specials;
  switch (dtype) {
    case DType::bfloat16: return Minifloat{8, 7, 127, ieee};
    case DType::float16: return Minifloat{5, 10, 15, ieee};
    case DType::float8_e5m2: return Minifloat{5, 2, 15, ieee};
    case DType::float8_e4m3fn: return Minifloat{4, 3, 7, highest_code};
    case DType::float8_e5m2fnuz: return Minifloat{5, 2, 16, negative_zero};
    case DType::float8_e4m3fnuz: return Minifloat{4, 3, 8, negative_zero};
    case DType::float6_e3m2: return Minifloat{3, 2, 3, none};
    case DType::float6_e2m3: return Minifloat{2, 3, 1, none};
    case DType::float4_e2m1fn:
    case DType::float4_e2m1fn_x2: return Minifloat{2, 1, 1, none};
    default: return std::nullopt;
  }
}

}  // namespace ckpt::codec
