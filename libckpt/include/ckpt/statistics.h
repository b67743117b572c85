#pragma once

#include <ckpt/walk.h>

#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// At most 32 bins from the least value to the greatest. Their width is a power of two and their
// edges are multiples of it, so that histograms add up exactly.
struct Histogram {
  double start = 0, bin_width = 0;
  std::vector<std::uint64_t> counts{};
};

// A complex element counts as two values, and a quantized one as its stored integer.
struct Statistics {
  static constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

  std::uint64_t finite = 0, nan = 0, infinite = 0, zeros = 0;
  // Of the finite values.
  double min = kNone, max = kNone, mean = kNone;
  double squared_deviations = 0;
  Histogram histogram{};

  std::uint64_t count() const { return finite + nan + infinite; }
  // Of the population, as numpy.std().
  double deviation() const;
  // Makes these the statistics of both sets of values together.
  Statistics& operator+=(const Statistics& other);
};

// One result for each tensor, none if it has no data or an opaque dtype. Each tensor is read once,
// in bounded memory, and the figures do not depend on the number of threads.
std::vector<std::optional<Statistics>> statistics(std::span<const NamedTensor> tensors,
                                                  const Work& work = {});

// The first `most` values as booleans, integers and floats; none where statistics() has none.
std::vector<Node> first_values(const NamedTensor& tensor, std::size_t most);

}  // namespace CKPT_PUBLIC ckpt
