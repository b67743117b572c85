// The inner loops of statistics and diff, over blocks of values that were widened to float64.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt::examine {

// Two blocks fit the first-level cache.
inline constexpr std::size_t kBlockValues = 2048;
using Block = std::span<const double>;

// `sum` is not finite if a value is not; the other figures then mean nothing.
struct Extent {
  double min, max, sum;
  std::uint64_t zeros;
};
Extent extent_of(Block values);

// Adds each value to counts[floor(value * scale) - first_bin], and returns the sum of the squares
// of their distances from `mean`.
double count_in_bins(Block values, double mean, double scale, double first_bin,
                     std::span<std::uint64_t> counts);

struct Yardstick {
  double atol, rtol;
  // Of the dtype whose ULPs are counted: below this its values are evenly spaced.
  double smallest_normal;
};

// `squares_a + squares_b` is not finite if a value is not; the other figures then mean nothing.
struct Gap {
  std::uint64_t changed, beyond_tolerance;
  double max_abs;
  std::uint64_t max_ulps;  // With float64's 52 bits of fraction.
  double squares_a, squares_b, squares_difference, dot;
};
Gap gap_between(Block a, Block b, const Yardstick& yardstick);

}  // namespace ckpt::examine
