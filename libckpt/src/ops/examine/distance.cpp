#include "ops/examine/distance.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <limits>
#include <map>

#include "codec/cast/minifloat.h"
#include "ops/examine/kernels.h"
#include "ops/examine/values.h"

namespace ckpt::examine {
namespace {

static_assert(LDBL_MANT_DIG >= 64, "64-bit integers are compared as long double");

struct Spacing {
  int fraction_bits, least_exponent;

  auto operator<=>(const Spacing&) const = default;
};

std::optional<Spacing> spacing_of(DType dtype) {
  if (const std::optional<codec::Minifloat> format = codec::minifloat_of(component(dtype))) {
    return Spacing{format->mantissa_bits, 1 - format->bias};
  }
  switch (component(dtype)) {
    case DType::float64: return Spacing{52, -1022};
    case DType::float32: return Spacing{23, -126};
    case DType::float8_e8m0fnu: return Spacing{0, -127};
    default: return std::nullopt;
  }
}

struct Sums {
  Gap gap{};
  std::uint64_t non_finite = 0;

  Sums& operator+=(const Sums& other) {
    gap.changed += other.gap.changed;
    gap.beyond_tolerance += other.gap.beyond_tolerance;
    gap.max_abs = std::max(gap.max_abs, other.gap.max_abs);
    gap.max_ulps = std::max(gap.max_ulps, other.gap.max_ulps);
    gap.squares_a += other.gap.squares_a;
    gap.squares_b += other.gap.squares_b;
    gap.squares_difference += other.gap.squares_difference;
    gap.dot += other.gap.dot;
    non_finite += other.non_finite;
    return *this;
  }
};

// A block of one side: its bytes, and the same as float64.
struct Side {
  DType dtype;
  const std::byte* bytes;
  std::span<double> widened;

  long double exact(std::size_t i) const {
    if (dtype == DType::int64) return load<std::int64_t>(bytes + i * 8);
    if (dtype == DType::uint64) return load<std::uint64_t>(bytes + i * 8);
    return widened[i];
  }
};

// Opaque elements are compared as bytes.
Tensor comparable(const Tensor& tensor) {
  if (holds_numbers(tensor)) return tensor;
  return {DType::uint8, {tensor.source->size()}, tensor.source};
}

class Comparison {
 public:
  Comparison(const Pair& pair, const DiffOptions& options)
      : a_(comparable(pair.a.tensor()), pair.path_a),
        b_(comparable(pair.b.tensor()), pair.path_b),
        numeric_(holds_numbers(pair.a.tensor())) {
    const auto spacing_a = spacing_of(a_.dtype()), spacing_b = spacing_of(b_.dtype());
    spacing_ =
        spacing_a && spacing_b ? std::min(spacing_a, spacing_b) : std::max(spacing_a, spacing_b);
    yardstick_ = {numeric_ ? options.atol : 0, numeric_ ? options.rtol : 0,
                  std::ldexp(1.0, spacing_ ? spacing_->least_exponent : 0)};
  }

  // Pieces are cut from the narrower side, so that they cover whole chunks of both.
  std::uint64_t size() const { return a_.count() * width(); }

  Sums measure(const io::Piece& piece, Buffer& scratch) const {
    const std::uint64_t start = piece.offset / width();
    const std::size_t length = piece.size / width();
    const MutableBytes room = scratch.resize(length * (a_.width() + b_.width()));
    const Bytes a = a_.read(start, length, room);
    const Bytes b = b_.read(start, length, room.subspan(length * a_.width()));
    alignas(64) std::array<double, kBlockValues> room_a, room_b;
    Sums total;
    for (std::size_t first = 0; first < length; first += kBlockValues) {
      const std::size_t count = std::min(kBlockValues, length - first);
      const Side left{a_.dtype(), a.data() + first * a_.width(), std::span(room_a).first(count)};
      const Side right{b_.dtype(), b.data() + first * b_.width(), std::span(room_b).first(count)};
      a_.widen(a, first, left.widened);
      b_.widen(b, first, right.widened);
      total += measure_block(left, right);
    }
    return total;
  }

  Distance finish(const Sums& sums) const {
    a_.check();
    b_.check();
    const Gap& gap = sums.gap;
    Distance distance{a_.count(), gap.changed + sums.non_finite,
                      gap.beyond_tolerance + sums.non_finite, sums.non_finite};
    if (distance.changed == 0) return distance;
    if (!numeric_ || (gap.changed == 0 && gap.squares_a == 0)) {
      distance.max_abs = distance.max_ulps = distance.relative_l2 = distance.cosine =
          std::numeric_limits<double>::quiet_NaN();
      return distance;
    }
    distance.max_abs = gap.max_abs;
    distance.max_ulps =
        spacing_ ? std::ldexp(static_cast<double>(gap.max_ulps), spacing_->fraction_bits - 52)
                 : gap.max_abs;
    distance.relative_l2 = std::sqrt(gap.squares_difference) / std::sqrt(gap.squares_a);
    distance.cosine =
        std::clamp(gap.dot / (std::sqrt(gap.squares_a) * std::sqrt(gap.squares_b)), -1.0, 1.0);
    return distance;
  }

 private:
  std::size_t width() const { return std::min(a_.width(), b_.width()); }

  Sums measure_block(const Side& a, const Side& b) const {
    Sums sums{gap_between(a.widened, b.widened, yardstick_)};
    std::optional<Gap> exact;
    if ((is_wide_integer(a.dtype) || is_wide_integer(b.dtype)) &&
        !(sums.gap.squares_a + sums.gap.squares_b < kExactSquares)) {
      exact = exact_gap(a, b);
    }
    if (!std::isfinite(sums.gap.squares_a + sums.gap.squares_b)) sums = without_non_finite(a, b);
    if (exact) {
      sums.gap.changed = exact->changed;
      sums.gap.beyond_tolerance = exact->beyond_tolerance;
      sums.gap.max_abs = exact->max_abs;
      sums.gap.squares_difference = exact->squares_difference;
    }
    return sums;
  }

  Gap exact_gap(const Side& a, const Side& b) const {
    Gap gap{};
    for (std::size_t i = 0; i < a.widened.size(); ++i) {
      const auto distance = static_cast<double>(std::abs(a.exact(i) - b.exact(i)));
      if (distance == 0 || !std::isfinite(distance)) continue;
      ++gap.changed;
      if (distance > yardstick_.atol + yardstick_.rtol * std::abs(b.widened[i]))
        ++gap.beyond_tolerance;
      gap.max_abs = std::max(gap.max_abs, distance);
      gap.squares_difference += distance * distance;
    }
    return gap;
  }

  // Overwrites the widened values.
  Sums without_non_finite(const Side& a, const Side& b) const {
    std::size_t kept = 0, changed = 0;
    for (std::size_t i = 0; i < a.widened.size(); ++i) {
      const double left = a.widened[kept] = a.widened[i], right = b.widened[kept] = b.widened[i];
      if (std::isfinite(left) && std::isfinite(right)) {
        ++kept;
      } else if (left != right && !(std::isnan(left) && std::isnan(right))) {
        ++changed;
      }
    }
    return {gap_between(a.widened.first(kept), b.widened.first(kept), yardstick_), changed};
  }

  // Below this, every integer was under 2^53 and so was widened exactly.
  static constexpr double kExactSquares = 0x1p106;

  Values a_, b_;
  bool numeric_;
  std::optional<Spacing> spacing_;
  Yardstick yardstick_{};
};

}  // namespace

void measure_distances(std::span<Pair* const> pairs, const DiffOptions& options) {
  // Tensors that are tied on both sides are read once.
  std::map<std::tuple<const Source*, DType, const Source*, DType>, std::size_t> known;
  std::vector<Comparison> comparisons;
  std::vector<std::uint64_t> sizes;
  std::vector<std::size_t> positions;
  comparisons.reserve(pairs.size());
  for (const Pair* pair : pairs) {
    const Tensor &a = pair->a.tensor(), &b = pair->b.tensor();
    const auto [entry, is_new] =
        known.try_emplace({a.source.get(), a.dtype, b.source.get(), b.dtype}, known.size());
    if (is_new) sizes.push_back(comparisons.emplace_back(*pair, options).size());
    positions.push_back(entry->second);
  }
  const std::vector<Sums> sums = sum_pieces<Sums>(
      std::move(sizes), options.work, [&](const io::Piece& piece, Buffer& scratch) {
        return comparisons[piece.item].measure(piece, scratch);
      });
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    pairs[i]->distance = comparisons[positions[i]].finish(sums[positions[i]]);
  }
}

}  // namespace ckpt::examine
