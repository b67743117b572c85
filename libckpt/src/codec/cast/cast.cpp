#include <ckpt/cast.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "codec/cast/kernels.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "io/pipeline.h"

namespace ckpt {
namespace {

constexpr std::size_t kBlock = 1024;

bool is_real(DType dtype) { return info(dtype).type_class == DTypeClass::real; }
std::size_t width(DType dtype) { return info(dtype).bits / 8; }

bool is_plain_number(DType dtype) {
  return info(dtype).type_class <= DTypeClass::real && info(dtype).bits >= 8 &&
         dtype != DType::float4_e2m1fn_x2;
}

// The values that a dtype holds.
struct Range {
  int digits;  // Significant bits.
  double lowest, largest, smallest_step;
  bool has_infinity = false, has_negative_zero = false;
};

template <class T>
Range range_of() {
  using Limits = std::numeric_limits<T>;
  return {Limits::digits,
          static_cast<double>(Limits::lowest()),
          static_cast<double>(Limits::max()),
          Limits::is_integer ? 1.0 : static_cast<double>(Limits::denorm_min()),
          Limits::has_infinity,
          Limits::has_infinity};
}

Range range_of(DType dtype) {
  using Specials = codec::Minifloat::Specials;
  if (const auto format = codec::minifloat_of(dtype)) {
    return {format->mantissa_bits + 1,
            -format->largest(),
            format->largest(),
            format->smallest(),
            format->specials == Specials::ieee,
            format->specials != Specials::negative_zero};
  }
  switch (dtype) {
    case DType::boolean: return range_of<bool>();
    case DType::float32: return range_of<float>();
    case DType::float64: return range_of<double>();
    case DType::float8_e8m0fnu: return {1, 0, 0x1p127, 0x1p-127};
    default:
      return codec::with_integer_type(dtype, [](auto zero) { return range_of<decltype(zero)>(); });
  }
}

// Each of the functions below casts at most a block, and returns false at a value out of range.

bool cast_to_real(DType from, Bytes in, DType to, MutableBytes out) {
  const std::size_t count = in.size() / width(from);
  const std::size_t padded = ceil_div(count, codec::kCastGroup) * codec::kCastGroup;
  alignas(64) std::array<double, kBlock> doubles;
  alignas(64) std::array<float, kBlock> floats;
  alignas(64) std::array<std::byte, 2 * kBlock> codes;
  const void* result = doubles.data();
  if (from == DType::float64 || to == DType::float64) widen(from, in, {doubles.data(), count});
  if (to != DType::float64) {
    // As in PyTorch, the way to a smaller float leads through float32.
    if (from == DType::float64) {
      std::fill(doubles.data() + count, doubles.data() + padded, 0);
      if (!codec::demote_values(doubles.data(), floats.data(), padded)) return false;
    } else {
      widen(from, in, {floats.data(), count});
      std::fill(floats.data() + count, floats.data() + padded, 0);
    }
    result = floats.data();
  }
  if (const auto format = codec::minifloat_of(to)) {
    if (!codec::encode_values(*format, floats.data(), codes.data(), padded)) return false;
    result = codes.data();
  }
  std::memcpy(out.data(), result, out.size());
  return true;
}

template <class To>
bool cast_to_integer(DType from, Bytes in, MutableBytes out) {
  const std::size_t count = out.size() / sizeof(To);
  if (!is_real(from)) {
    return codec::with_integer_type(from, [&](auto zero) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto value = load<decltype(zero)>(&in[i * sizeof zero]);
        if (!std::in_range<To>(value)) return false;
        store(&out[i * sizeof(To)], static_cast<To>(value));
      }
      return true;
    });
  }
  std::array<double, kBlock> values;
  widen(from, in, {values.data(), count});
  const double lowest = range_of<To>().lowest, end = std::ldexp(1.0, range_of<To>().digits);
  for (std::size_t i = 0; i < count; ++i) {
    const double whole = std::trunc(values[i]);
    if (std::isnan(whole) || whole < lowest || whole >= end) return false;
    store(&out[i * sizeof(To)], static_cast<To>(whole));
  }
  return true;
}

bool cast_block(DType from, Bytes in, DType to, MutableBytes out) {
  if (is_real(to)) return cast_to_real(from, in, to, out);
  if (to != DType::boolean) {
    return codec::with_integer_type(
        to, [&](auto zero) { return cast_to_integer<decltype(zero)>(from, in, out); });
  }
  std::array<double, kBlock> values;
  widen(from, in, {values.data(), out.size()});
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = std::byte{values[i] != 0};
  return true;
}

class CastSource final : public Source {
 public:
  CastSource(SourcePtr original, DType from, DType to, std::string path)
      : original_(std::move(original)), from_(from), to_(to), path_(std::move(path)) {}

  std::uint64_t size() const override { return original_->size() / width(from_) * width(to_); }
  void check() const override { original_->check(); }
  bool rereadable() const override { return original_->rereadable(); }
  std::uint64_t stored_size() const override { return original_->stored_size(); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    const std::size_t in_width = width(from_), out_width = width(to_);
    Buffer scratch;
    while (!out.empty()) {
      const std::uint64_t start = offset / out_width * in_width;
      const std::size_t skipped = offset % out_width;
      std::size_t done = 0;
      if (skipped != 0 || out.size() < out_width) {
        std::array<std::byte, sizeof(double)> element;
        cast_all(original_->view(start, scratch.resize(in_width)), {element.data(), out_width});
        done = std::min(out.size(), out_width - skipped);
        std::memcpy(out.data(), element.data() + skipped, done);
      } else {
        const std::size_t left_in_piece = io::kPieceSize - start % io::kPieceSize;
        const std::size_t count = std::min(out.size() / out_width, left_in_piece / in_width);
        done = count * out_width;
        cast_all(original_->view(start, scratch.resize(count * in_width)), out.first(done));
      }
      offset += done;
      out = out.subspan(done);
    }
  }

  void cast_all(Bytes in, MutableBytes out) const {
    while (!in.empty()) {
      const std::size_t count = std::min(kBlock, in.size() / width(from_));
      const Bytes block = in.first(count * width(from_));
      if (!cast_block(from_, block, to_, out.first(count * width(to_)))) refuse(block);
      in = in.subspan(block.size());
      out = out.subspan(count * width(to_));
    }
  }

  [[noreturn]] void refuse(Bytes block) const {
    // Damage must not pass for a large value.
    original_->check();
    std::array<std::byte, sizeof(double)> unused;
    while (cast_block(from_, block.first(width(from_)), to_, {unused.data(), width(to_)})) {
      block = block.subspan(width(from_));
    }
    double value = 0;
    widen(from_, block, {&value, 1});
    throw Error(ErrorKind::mismatch,
                fmt::format("the value {:g} overflows {}, which ends at {:g}; use a wider dtype",
                            value, name(to_), range_of(to_).largest))
        .at_path(path_);
  }

  SourcePtr original_;
  DType from_, to_;
  std::string path_;
};

}  // namespace

bool can_cast(DType from, DType to) {
  if (from == to) return true;
  if (component(from) != from) return component(to) != to;
  return is_plain_number(from) && is_plain_number(to) && to != DType::float8_e8m0fnu;
}

bool casts_exactly(DType from, DType to) {
  if (from == to) return true;
  if (!can_cast(from, to)) return false;
  const Range source = range_of(component(from)), target = range_of(component(to));
  return source.digits <= target.digits && source.lowest >= target.lowest &&
         source.largest <= target.largest && source.smallest_step >= target.smallest_step &&
         source.has_infinity <= target.has_infinity &&
         source.has_negative_zero <= target.has_negative_zero;
}

Tensor cast(const Tensor& tensor, DType to, std::string path) {
  if (!can_cast(tensor.dtype, to)) {
    throw Error(ErrorKind::unsupported,
                fmt::format("cannot cast {} to {}", name(tensor.dtype), name(to)))
        .at_path(path);
  }
  Tensor result = tensor;
  result.dtype = to;
  if (tensor.source && tensor.dtype != to) {
    result.source = std::make_shared<CastSource>(tensor.source, component(tensor.dtype),
                                                 component(to), std::move(path));
  }
  return result;
}

}  // namespace ckpt
