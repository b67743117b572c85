// Highway's own 16-bit conversions truncate, or lose infinities, on some targets and in older
// releases. So every small float goes through one piece of integer arithmetic.
#include "codec/cast/kernels.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/cast/kernels.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckpt::codec::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Specials = Minifloat::Specials;
using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;

constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
constexpr std::int32_t kMagnitudeMask = 0x7fff'ffff;
constexpr std::int32_t kInfinity = 0x7f80'0000;
constexpr std::int32_t kQuietNan = 0x7fc0'0000;

template <class Code>
HWY_INLINE hn::Vec<Ints> load_codes(const std::byte* in, std::size_t index) {
  const auto* codes = reinterpret_cast<const Code*>(in + index * sizeof(Code));
  return hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<Code, Ints>(), codes));
}

void decode_bfloat16(const std::byte* in, float* out, std::size_t count) {
  const Floats df;
  for (std::size_t i = 0; i < count; i += hn::Lanes(df)) {
    hn::StoreU(hn::BitCast(df, hn::ShiftLeft<16>(load_codes<std::uint16_t>(in, i))), df, out + i);
  }
}

// float8_e8m0fnu is an exponent alone: 0 means 2^-127 and 255 NaN.
void decode_scales(const std::byte* in, float* out, std::size_t count) {
  const Ints di;
  for (std::size_t i = 0; i < count; i += hn::Lanes(di)) {
    const auto code = load_codes<std::uint8_t>(in, i);
    const auto at_an_end = hn::Or(hn::Eq(code, hn::Zero(di)), hn::Eq(code, hn::Set(di, 255)));
    const auto half = hn::IfThenElseZero(at_an_end, hn::Set(di, 1 << (kMantissaBits - 1)));
    const auto bits = hn::Or(hn::ShiftLeft<kMantissaBits>(code), half);
    hn::StoreU(hn::BitCast(Floats(), bits), Floats(), out + i);
  }
}

template <class Code>
void decode_minifloats(const Minifloat format, const std::byte* in, float* out, std::size_t count) {
  const Floats df;
  const Ints di;
  const auto sign_bit = hn::Set(di, format.sign_bit());
  const auto smallest_normal = hn::Set(di, 1 << format.mantissa_bits);
  const auto largest_finite = hn::Set(di, format.largest_finite_code());
  const auto rebias = hn::Set(di, (kBias - format.bias) << kMantissaBits);
  const auto smallest = hn::Set(df, static_cast<float>(format.smallest()));
  const auto special = hn::Set(di, format.specials == Specials::ieee ? kInfinity : kQuietNan);
  const auto lone_nan =
      hn::Set(di, format.specials == Specials::negative_zero ? format.sign_bit() : -1);
  for (std::size_t i = 0; i < count; i += hn::Lanes(df)) {
    const auto code = load_codes<Code>(in, i);
    const auto magnitude = hn::AndNot(sign_bit, code);
    const auto normal =
        hn::Add(hn::ShiftLeftSame(magnitude, kMantissaBits - format.mantissa_bits), rebias);
    const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(df, magnitude), smallest));
    auto bits = hn::IfThenElse(hn::Lt(magnitude, smallest_normal), subnormal, normal);
    bits = hn::Or(bits, hn::IfThenElseZero(hn::Gt(magnitude, largest_finite), special));
    bits = hn::Or(bits, hn::ShiftLeftSame(hn::And(code, sign_bit), 31 - format.magnitude_bits()));
    bits = hn::IfThenElse(hn::Eq(code, lone_nan), hn::Set(di, kQuietNan), bits);
    hn::StoreU(hn::BitCast(df, bits), df, out + i);
  }
}

// The compiler turns each group into the target's own vector conversions.
template <class From, class To>
HWY_NOINLINE void convert(const std::byte* HWY_RESTRICT in, To* HWY_RESTRICT out,
                          std::size_t count) {
  for (std::size_t group = 0; group < count; group += kCastGroup) {
    for (std::size_t i = 0; i < kCastGroup; ++i) {
      From value;
      std::memcpy(&value, in + (group + i) * sizeof value, sizeof value);
      out[group + i] = static_cast<To>(value);
    }
  }
}

template <class To>
void decode_native(DType dtype, const std::byte* in, To* out, std::size_t count) {
  if (dtype == DType::float32) return convert<float>(in, out, count);
  if (dtype == DType::float64) return convert<double>(in, out, count);
  with_integer_type(dtype, [&](auto zero) { convert<decltype(zero)>(in, out, count); });
}

// The NaN that PyTorch's vector code gives, before the source's sign and payload are added.
std::int32_t nan_code(const Minifloat& format) {
  if (format.bias == kBias) return 0xffff;
  return format.mantissa_bits == 10 ? 0x7e00 : 0x7f;
}

template <class Code>
bool encode_minifloats(const Minifloat format, const float* in, std::byte* out, std::size_t count) {
  const Floats df;
  const Ints di;
  const int dropped = kMantissaBits - format.mantissa_bits;
  const int exponent_gap = kBias - format.bias;
  const auto rebias_and_round =
      hn::Set(di, (1 << (dropped - 1)) - 1 - (exponent_gap << kMantissaBits));
  // bfloat16 shares float32's exponents, so its subnormals need no care.
  const auto smallest_normal =
      hn::Set(di, exponent_gap == 0 ? 0 : (exponent_gap + 1) << kMantissaBits);
  // Adding this float rounds a subnormal result and leaves its code in the lowest bits.
  const auto aligner = hn::Set(di, (exponent_gap + 1 + dropped) << kMantissaBits);
  const auto largest_finite = hn::Set(di, format.largest_finite_code());
  const auto infinity = hn::Set(di, kInfinity);
  const auto out_of_range_below = hn::Set(di, kInfinity + (format.specials != Specials::ieee));
  const auto sign_bit = hn::Set(di, format.sign_bit());
  const auto one = hn::Set(di, 1);
  const auto nan = hn::Set(di, nan_code(format));
  const auto mantissa_mask = hn::Set(di, (1 << format.mantissa_bits) - 1);

  auto overflowed = hn::FirstN(di, 0);
  for (std::size_t i = 0; i < count; i += hn::Lanes(df)) {
    const auto bits = hn::BitCast(di, hn::LoadU(df, in + i));
    const auto magnitude = hn::And(bits, hn::Set(di, kMagnitudeMask));
    const auto kept = hn::ShiftRightSame(magnitude, dropped);
    const auto is_nan = hn::Gt(magnitude, infinity);

    const auto normal = hn::ShiftRightSame(
        hn::Add(hn::Add(hn::Min(magnitude, infinity), rebias_and_round), hn::And(kept, one)),
        dropped);
    const auto aligned = hn::Add(hn::BitCast(df, magnitude), hn::BitCast(df, aligner));
    const auto subnormal = hn::Sub(hn::BitCast(di, aligned), aligner);
    auto code = hn::IfThenElse(hn::Lt(magnitude, smallest_normal), subnormal, normal);
    overflowed = hn::Or(
        overflowed, hn::And(hn::Gt(code, largest_finite), hn::Lt(magnitude, out_of_range_below)));
    code = hn::Min(code, hn::Add(largest_finite, one));

    const auto sign = hn::And(hn::BroadcastSignBit(bits), sign_bit);
    if (format.specials == Specials::negative_zero) {
      code = hn::IfThenZeroElse(hn::Eq(code, hn::Zero(di)), hn::Or(code, sign));
      code = hn::IfThenElse(is_nan, sign_bit, code);
    } else {
      code = hn::Or(hn::IfThenElse(is_nan, hn::Or(nan, hn::And(kept, mantissa_mask)), code), sign);
    }
    const hn::Rebind<Code, Ints> dc;
    hn::StoreU(hn::DemoteTo(dc, code), dc, reinterpret_cast<Code*>(out + i * sizeof(Code)));
  }
  return hn::AllFalse(di, overflowed);
}

// Each lane of 32 bits takes the bytes of four values and spreads them out.
template <unsigned kBits>
HWY_NOINLINE void unpack_fours(const std::byte* HWY_RESTRICT in, std::byte* HWY_RESTRICT out,
                               std::size_t count) {
  const hn::RebindToUnsigned<Ints> du;
  const auto mask = hn::Set(du, (1U << kBits) - 1);
  for (std::size_t group = 0; group < count; group += kCastGroup) {
    std::uint32_t fours[kCastGroup / 4] = {};
    for (std::size_t i = 0; i < kCastGroup / 4; ++i) {
      std::memcpy(&fours[i], in + (group / 4 + i) * (kBits / 2), kBits / 2);
    }
    for (std::size_t i = 0; i < kCastGroup / 4; i += hn::Lanes(du)) {
      const auto packed = hn::LoadU(du, fours + i);
      auto spread = hn::Zero(du);
      for (int value = 0; value < 4; ++value) {
        const auto field = hn::And(hn::ShiftRightSame(packed, value * kBits), mask);
        spread = hn::Or(spread, hn::ShiftLeftSame(field, value * 8));
      }
      hn::StoreU(spread, du, fours + i);
    }
    std::memcpy(out + group, fours, kCastGroup);
  }
}

}  // namespace

void cast_unpack(unsigned bits, const std::byte* in, std::byte* out, std::size_t count) {
  if (bits == 2) unpack_fours<2>(in, out, count);
  if (bits == 4) unpack_fours<4>(in, out, count);
  if (bits == 6) unpack_fours<6>(in, out, count);
}

void cast_to_floats(DType dtype, const std::byte* in, float* out, std::size_t count) {
  if (dtype == DType::bfloat16) return decode_bfloat16(in, out, count);
  if (dtype == DType::float8_e8m0fnu) return decode_scales(in, out, count);
  const std::optional<Minifloat> format = minifloat_of(dtype);
  if (!format) return decode_native(dtype, in, out, count);
  if (dtype == DType::float16) return decode_minifloats<std::uint16_t>(*format, in, out, count);
  decode_minifloats<std::uint8_t>(*format, in, out, count);
}

void cast_to_doubles(DType dtype, const std::byte* in, double* out, std::size_t count) {
  decode_native(dtype, in, out, count);
}

bool cast_to_minifloats(const Minifloat& format, const float* in, std::byte* out,
                        std::size_t count) {
  return format.magnitude_bits() < 8 ? encode_minifloats<std::uint8_t>(format, in, out, count)
                                     : encode_minifloats<std::uint16_t>(format, in, out, count);
}

bool cast_from_doubles(const double* in, float* out, std::size_t count) {
  convert<double>(reinterpret_cast<const std::byte*>(in), out, count);
  const Floats df;
  for (std::size_t i = 0; i < count; i += hn::Lanes(df)) {
    if (hn::AllFalse(df, hn::IsInf(hn::LoadU(df, out + i)))) continue;
    for (std::size_t lane = i; lane < i + hn::Lanes(df); ++lane) {
      if (std::isinf(out[lane]) && !std::isinf(in[lane])) return false;
    }
  }
  return true;
}

}  // namespace ckpt::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt::codec {

HWY_EXPORT(cast_unpack);
HWY_EXPORT(cast_to_floats);
HWY_EXPORT(cast_to_doubles);
HWY_EXPORT(cast_to_minifloats);
HWY_EXPORT(cast_from_doubles);

void unpack_values(unsigned bits, const std::byte* in, std::byte* out, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(cast_unpack)(bits, in, out, count);
}

void decode_values(DType dtype, const std::byte* in, float* out, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(cast_to_floats)(dtype, in, out, count);
}

void decode_values(DType dtype, const std::byte* in, double* out, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(cast_to_doubles)(dtype, in, out, count);
}

bool encode_values(const Minifloat& format, const float* in, std::byte* out, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(cast_to_minifloats)(format, in, out, count);
}

bool demote_values(const double* in, float* out, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(cast_from_doubles)(in, out, count);
}

}  // namespace ckpt::codec
#endif
