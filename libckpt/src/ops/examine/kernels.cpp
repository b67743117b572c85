#include "ops/examine/kernels.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/examine/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckpt::examine::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Each loop runs over whole vectors with `Wide`, and then over the rest with `Single`.
using Wide = hn::ScalableTag<double>;
using Single = hn::CappedTag<double, 1>;

std::size_t in_whole_vectors(Block values) { return values.size() & ~(hn::Lanes(Wide()) - 1); }

template <class D>
void add_extent(D d, Block values, Extent& total) {
  auto low = hn::Set(d, total.min), high = hn::Set(d, total.max), sum = hn::Zero(d);
  std::uint64_t zeros = 0;
  for (std::size_t i = 0; i < values.size(); i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, &values[i]);
    low = hn::Min(low, x);
    high = hn::Max(high, x);
    sum = hn::Add(sum, x);
    zeros += hn::CountTrue(d, hn::Eq(x, hn::Zero(d)));
  }
  total = {hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high)),
           total.sum + hn::GetLane(hn::SumOfLanes(d, sum)), total.zeros + zeros};
}

void find_extent(Block values, Extent& total) {
  add_extent(Wide(), values.first(in_whole_vectors(values)), total);
  add_extent(Single(), values.subspan(in_whole_vectors(values)), total);
}

template <class D>
double bin_and_deviate(D d, Block values, double mean, double scale, double first_bin,
                       std::int32_t* bins) {
  const hn::Rebind<std::int32_t, D> integers;
  auto squares = hn::Zero(d);
  for (std::size_t i = 0; i < values.size(); i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, &values[i]);
    const auto deviation = hn::Sub(x, hn::Set(d, mean));
    squares = hn::MulAdd(deviation, deviation, squares);
    const auto bin = hn::Sub(hn::Floor(hn::Mul(x, hn::Set(d, scale))), hn::Set(d, first_bin));
    hn::StoreU(hn::DemoteTo(integers, bin), integers, bins + i);
  }
  return hn::GetLane(hn::SumOfLanes(d, squares));
}

double fill_bins(Block values, double mean, double scale, double first_bin,
                 std::span<std::uint64_t> counts) {
  const std::size_t whole = in_whole_vectors(values);
  HWY_ALIGN std::int32_t bins[kBlockValues];
  const double squares =
      bin_and_deviate(Wide(), values.first(whole), mean, scale, first_bin, bins) +
      bin_and_deviate(Single(), values.subspan(whole), mean, scale, first_bin, bins + whole);

  // There are few bins, so comparing whole vectors of bytes with each beats counting one by one.
  const hn::ScalableTag<std::uint8_t> bytes;
  const hn::ScalableTag<std::int32_t> integers;
  const hn::Rebind<std::uint8_t, decltype(integers)> narrowed;
  const std::size_t packed = values.size() & ~(hn::Lanes(bytes) - 1);
  HWY_ALIGN std::uint8_t small_bins[kBlockValues];
  for (std::size_t i = 0; i < packed; i += hn::Lanes(integers)) {
    hn::StoreU(hn::DemoteTo(narrowed, hn::Load(integers, bins + i)), narrowed, small_bins + i);
  }
  for (std::size_t bin = 0; packed > 0 && bin < counts.size(); ++bin) {
    const auto wanted = hn::Set(bytes, static_cast<std::uint8_t>(bin));
    std::uint64_t count = 0;
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < packed; i += hn::Lanes(bytes)) {
      count += hn::CountTrue(bytes, hn::Eq(hn::Load(bytes, small_bins + i), wanted));
    }
    counts[bin] += count;
  }
  for (std::size_t i = packed; i < values.size(); ++i) ++counts[bins[i]];
  return squares;
}

// Counts the values between zero and `x`, modulo 2^64. Adding `normal` to a smaller magnitude
// lines its bits up with the even spacing of subnormal numbers.
template <class D>
HWY_INLINE auto ordinal(D d, hn::Vec<D> x, hn::Vec<D> normal) {
  const hn::RebindToUnsigned<D> bits;
  const auto magnitude = hn::Abs(x);
  const auto above = hn::BitCast(bits, hn::Max(magnitude, normal));
  const auto below = hn::BitCast(bits, hn::Add(hn::Min(magnitude, normal), normal));
  const auto steps = hn::Sub(hn::Add(above, below), hn::ShiftLeft<1>(hn::BitCast(bits, normal)));
  const auto negative = hn::RebindMask(bits, hn::Lt(x, hn::Zero(d)));
  return hn::IfThenElse(negative, hn::Sub(hn::Zero(bits), steps), steps);
}

template <class D>
void add_gap(D d, Block first, Block second, const Yardstick& yardstick, Gap& total) {
  const hn::RebindToUnsigned<D> bits;
  const auto atol = hn::Set(d, yardstick.atol), rtol = hn::Set(d, yardstick.rtol);
  const auto normal = hn::Set(d, yardstick.smallest_normal);
  auto squares_a = hn::Zero(d), squares_b = squares_a, squares = squares_a, dot = squares_a;
  auto max_abs = hn::Set(d, total.max_abs);
  auto max_ulps = hn::Set(bits, total.max_ulps);
  std::uint64_t changed = 0, beyond = 0;
  for (std::size_t i = 0; i < first.size(); i += hn::Lanes(d)) {
    const auto a = hn::LoadU(d, &first[i]), b = hn::LoadU(d, &second[i]);
    const auto high = hn::Max(a, b), low = hn::Min(a, b);
    const auto distance = hn::Sub(high, low);
    changed += hn::CountTrue(d, hn::Gt(high, low));
    beyond += hn::CountTrue(d, hn::Gt(distance, hn::Add(atol, hn::Mul(rtol, hn::Abs(b)))));
    max_abs = hn::Max(max_abs, distance);
    max_ulps = hn::Max(max_ulps, hn::Sub(ordinal(d, high, normal), ordinal(d, low, normal)));
    squares_a = hn::MulAdd(a, a, squares_a);
    squares_b = hn::MulAdd(b, b, squares_b);
    squares = hn::MulAdd(distance, distance, squares);
    dot = hn::MulAdd(a, b, dot);
  }
  total.changed += changed;
  total.beyond_tolerance += beyond;
  total.max_abs = hn::GetLane(hn::MaxOfLanes(d, max_abs));
  total.max_ulps = hn::GetLane(hn::MaxOfLanes(bits, max_ulps));
  total.squares_a += hn::GetLane(hn::SumOfLanes(d, squares_a));
  total.squares_b += hn::GetLane(hn::SumOfLanes(d, squares_b));
  total.squares_difference += hn::GetLane(hn::SumOfLanes(d, squares));
  total.dot += hn::GetLane(hn::SumOfLanes(d, dot));
}

void find_gap(Block a, Block b, const Yardstick& yardstick, Gap& total) {
  const std::size_t whole = in_whole_vectors(a);
  add_gap(Wide(), a.first(whole), b.first(whole), yardstick, total);
  add_gap(Single(), a.subspan(whole), b.subspan(whole), yardstick, total);
}

}  // namespace ckpt::examine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt::examine {

HWY_EXPORT(find_extent);
HWY_EXPORT(fill_bins);
HWY_EXPORT(find_gap);

Extent extent_of(Block values) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Extent extent{kInfinity, -kInfinity, 0, 0};
  HWY_DYNAMIC_DISPATCH(find_extent)(values, extent);
  return extent;
}

double count_in_bins(Block values, double mean, double scale, double first_bin,
                     std::span<std::uint64_t> counts) {
  return HWY_DYNAMIC_DISPATCH(fill_bins)(values, mean, scale, first_bin, counts);
}

Gap gap_between(Block a, Block b, const Yardstick& yardstick) {
  Gap gap{};
  HWY_DYNAMIC_DISPATCH(find_gap)(a, b, yardstick, gap);
  return gap;
}

}  // namespace ckpt::examine
#endif
