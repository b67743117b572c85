#include <ckpt/statistics.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ops/examine/kernels.h"
#include "ops/examine/values.h"

namespace ckpt {
namespace {

using examine::Values;

constexpr int kMostBins = 32;
// Keeps the inverse of a bin's width finite.
constexpr int kFinestExponent = -1000;

// The finest bins that cover the range. A wider range never gets finer ones.
Histogram empty_histogram(double min, double max) {
  const auto exponent_of = [](double value) {
    return std::max(std::ilogb(value), kFinestExponent);
  };
  const int exponent = std::max(
      {exponent_of(max / 2 - min / 2) - 3, exponent_of(std::max(-min, max)) - 52, kFinestExponent});
  for (double width = std::ldexp(1.0, exponent);; width *= 2) {
    const double first = std::floor(min / width), bins = std::floor(max / width) - first + 1;
    if (bins > kMostBins) continue;
    const double start = std::max(first * width, std::numeric_limits<double>::lowest());
    return {start, width, std::vector<std::uint64_t>(static_cast<std::size_t>(bins))};
  }
}

std::int64_t first_bin(const Histogram& histogram) {
  return static_cast<std::int64_t>(std::floor(histogram.start / histogram.bin_width));
}

void add_counts(const Histogram& fine, Histogram& coarse) {
  const int shift = std::min(std::ilogb(coarse.bin_width) - std::ilogb(fine.bin_width), 63);
  const std::int64_t offset = first_bin(coarse);
  std::int64_t bin = first_bin(fine);
  for (const std::uint64_t count : fine.counts) {
    // A negative value can be so small that it divides to zero.
    coarse.counts[std::max<std::int64_t>((bin++ >> shift) - offset, 0)] += count;
  }
}

// Moves the finite values to the front and returns them.
std::span<double> keep_finite(std::span<double> values, Statistics& result) {
  std::size_t kept = 0;
  for (const double value : values) {
    values[kept] = value;
    kept += std::isfinite(value) ? 1 : 0;
    result.nan += std::isnan(value) ? 1 : 0;
  }
  result.infinite = values.size() - kept - result.nan;
  return values.first(kept);
}

Statistics measure_block(std::span<double> values) {
  Statistics result;
  examine::Extent extent = examine::extent_of(values);
  if (!std::isfinite(extent.sum)) {
    values = keep_finite(values, result);
    extent = examine::extent_of(values);
  }
  if (values.empty()) return result;
  result.finite = values.size();
  result.zeros = extent.zeros;
  result.min = extent.min;
  result.max = extent.max;
  result.mean = std::clamp(extent.sum / static_cast<double>(values.size()), extent.min, extent.max);
  Histogram& histogram = result.histogram = empty_histogram(extent.min, extent.max);
  result.squared_deviations =
      examine::count_in_bins(values, result.mean, 1 / histogram.bin_width,
                             static_cast<double>(first_bin(histogram)), histogram.counts);
  return result;
}

Statistics measure_piece(const Values& values, const io::Piece& piece, Buffer& scratch) {
  const std::size_t length = piece.size / values.width();
  const Bytes bytes =
      values.read(piece.offset / values.width(), length, scratch.resize(piece.size));
  alignas(64) std::array<double, examine::kBlockValues> room;
  Statistics total;
  for (std::size_t first = 0; first < length; first += room.size()) {
    const auto block = std::span(room).first(std::min(room.size(), length - first));
    values.widen(bytes, first, block);
    total += measure_block(block);
  }
  return total;
}

}  // namespace

double Statistics::deviation() const {
  return finite == 0 ? kNone : std::sqrt(squared_deviations / static_cast<double>(finite));
}

Statistics& Statistics::operator+=(const Statistics& other) {
  nan += other.nan;
  infinite += other.infinite;
  zeros += other.zeros;
  if (other.finite == 0) return *this;
  if (finite == 0) {
    min = other.min;
    max = other.max;
    mean = other.mean;
    histogram = other.histogram;
  } else {
    if (other.min < min || other.max > max) {
      min = std::min(min, other.min);
      max = std::max(max, other.max);
      add_counts(std::exchange(histogram, empty_histogram(min, max)), histogram);
    }
    add_counts(other.histogram, histogram);
    // Chan's update, which loses nothing when the mean is large beside the deviation.
    const double share =
        static_cast<double>(other.finite) / static_cast<double>(finite + other.finite);
    const double shift = other.mean - mean;
    mean += shift * share;
    squared_deviations += shift * shift * share * static_cast<double>(finite);
  }
  squared_deviations += other.squared_deviations;
  finite += other.finite;
  return *this;
}

std::vector<std::optional<Statistics>> statistics(std::span<const NamedTensor> tensors,
                                                  const Work& work) {
  std::map<std::pair<const Source*, DType>, std::size_t> positions;
  std::vector<Values> distinct;
  std::vector<std::uint64_t> sizes;
  for (const NamedTensor& named : tensors) {
    const Tensor& tensor = named.tensor();
    if (!examine::holds_numbers(tensor)) continue;
    if (!positions.try_emplace({tensor.source.get(), tensor.dtype}, distinct.size()).second)
      continue;
    const Values& values = distinct.emplace_back(tensor, named.path);
    sizes.push_back(values.count() * values.width());
  }
  const std::vector<Statistics> sums = examine::sum_pieces<Statistics>(
      std::move(sizes), work, [&](const io::Piece& piece, Buffer& scratch) {
        return measure_piece(distinct[piece.item], piece, scratch);
      });
  for (const Values& values : distinct) values.check();

  std::vector<std::optional<Statistics>> results(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto found =
        positions.find({tensors[i].tensor().source.get(), tensors[i].tensor().dtype});
    if (found != positions.end()) results[i] = sums[found->second];
  }
  return results;
}

std::vector<Node> first_values(const NamedTensor& tensor, std::size_t most) {
  if (!examine::holds_numbers(tensor.tensor())) return {};
  const Values values(tensor.tensor(), tensor.path);
  std::vector<double> widened(std::min<std::uint64_t>(most, values.count()));
  const Buffer scratch(widened.size() * values.width());
  const Bytes bytes = values.read(0, widened.size(), scratch.bytes());
  values.check();
  values.widen(bytes, 0, widened);

  const auto value_at = [&](std::size_t i) -> Node {
    if (values.dtype() == DType::boolean) return widened[i] != 0;
    if (values.dtype() == DType::int64) return load<std::int64_t>(&bytes[i * 8]);
    if (values.dtype() == DType::uint64) return load<std::uint64_t>(&bytes[i * 8]);
    if (info(component(values.dtype())).type_class == DTypeClass::real) return widened[i];
    return static_cast<std::int64_t>(widened[i]);
  };
  std::vector<Node> result;
  result.reserve(widened.size());
  for (std::size_t i = 0; i < widened.size(); ++i) result.push_back(value_at(i));
  return result;
}

}  // namespace ckpt
