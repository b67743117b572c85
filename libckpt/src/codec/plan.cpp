#include "codec/plan.h"

#include <algorithm>
#include <functional>

namespace ckpt::codec {
namespace {

// A sample is groups of neighbours. A quarter of it is enough to tell noise.
constexpr std::uint32_t kGroupSize = 4;
constexpr std::uint32_t kGroups = 256;
constexpr std::uint32_t kSampleSize = kGroups * kGroupSize;

// Costs are in sixteenths of a bit for each sampled value.
using Cost = std::uint32_t;
constexpr Cost kBit = 16;
// What a pass over a value must save to be worth its time.
constexpr Cost kPass = 3;
constexpr unsigned kTierHeaderBytes = 8;
constexpr std::size_t kMostSymbols = 32;

struct Sample {
  std::array<std::uint16_t, 256> counts{};
  std::uint32_t size = 0;
  std::uint32_t equal_pairs = 0;  // Among all pairs of sampled values.
  std::uint32_t neighbours = 0, unequal_neighbours = 0;

  void add(const Byte* group, std::size_t count) {
    std::uint32_t pairs = 0, unequal = 0;
    for (std::size_t i = 0; i < count; ++i) pairs += counts[group[i]]++;
    for (std::size_t i = 1; i < count; ++i) unequal += group[i] != group[i - 1] ? 1 : 0;
    size += count;
    equal_pairs += pairs;
    neighbours += count - 1;
    unequal_neighbours += unequal;
  }

  std::uint64_t all_pairs() const { return std::uint64_t{size} * (size - 1) / 2; }
  // One pair in 256 is equal among random bytes, and one in 128 if a bit can be saved.
  bool is_noise() const { return std::uint64_t{equal_pairs} * 170 < all_pairs(); }
  bool has_runs() const {
    return 4 * all_pairs() * unequal_neighbours < (all_pairs() - equal_pairs) * neighbours;
  }
};

Sample take_sample(const Byte* plane, std::size_t count) {
  Sample sample;
  const bool whole = count <= kSampleSize;
  const std::uint32_t groups = whole ? count / kGroupSize : kGroups;
  for (std::uint32_t i = 0; i < groups; ++i) {
    if (i == kGroups / 4 && sample.is_noise()) break;
    sample.add(plane + (whole ? i * kGroupSize : sample_position(i, count - kGroupSize)),
               kGroupSize);
  }
  return sample;
}

// The sampled values, commonest first.
class Ranking {
 public:
  Ranking(const std::uint16_t* counts, std::size_t alphabet) {
    for (std::size_t value = 0; value < alphabet; ++value) {
      entries_[size_] = counts[value] << 8 | value;
      size_ += counts[value] != 0 ? 1 : 0;
    }
    const auto end = entries_.begin() + size_;
    size_ = std::min(size_, kMostSymbols);
    std::nth_element(entries_.begin(), entries_.begin() + size_, end, std::greater());
    std::sort(entries_.begin(), entries_.begin() + size_, std::greater());
  }

  std::size_t size() const { return size_; }
  std::uint32_t count(std::size_t rank) const { return entries_[rank] >> 8; }
  Byte value(std::size_t rank) const { return static_cast<Byte>(entries_[rank]); }

 private:
  std::array<std::uint32_t, 257> entries_;
  std::size_t size_ = 0;
};

// Finds the cheapest chain of tiers, from the rarest values back to the commonest.
Cost choose_tiers(const Ranking& ranking, std::uint32_t sample_size, Cost header, Plan& plan) {
  struct Step {
    Cost cost;
    unsigned bits;  // 0 stores what is left as it is.
    bool skewed;
  };
  const std::size_t size = ranking.size();
  // How many values reach each rank. The one extra stands for those that the sample missed.
  std::array<std::uint32_t, kMostSymbols + 1> left{sample_size + 1};
  for (std::size_t rank = 0; rank < size; ++rank) left[rank + 1] = left[rank] - ranking.count(rank);

  std::array<Step, kMostSymbols + 1> best{};
  for (std::size_t rank = size + 1; rank-- > 0;) {
    best[rank] = {left[rank] * 8 * kBit, 0, false};
    for (unsigned bits = 1; bits <= 3 && rank < size; ++bits) {
      const std::size_t next = std::min(size, rank + (1U << bits) - 1);
      const Cost plain = left[rank] * bits * kBit;
      const Cost coded = left[rank] * kBit / 4 + left[next] * 5 * kBit;
      const bool skewed = bits == 1 && coded < plain;
      const Cost cost = (skewed ? coded : plain) + left[rank] * kPass + header + best[next].cost;
      if (cost < best[rank].cost) best[rank] = {cost, bits, skewed};
    }
  }

  for (std::size_t rank = 0; best[rank].bits != 0 && plan.tier_count < Plan::kMostTiers;) {
    Tier& tier = plan.tiers[plan.tier_count++];
    tier = {.bits = best[rank].bits, .skewed = best[rank].skewed};
    const std::size_t wanted = (1U << tier.bits) - 1;
    std::size_t taken = 0;
    while (taken < wanted && rank < size) tier.symbols[taken++] = ranking.value(rank++);
    // Spare codes go to the values just below, where the tail of a float's exponents lies.
    Byte spare = *std::min_element(tier.symbols.begin(), tier.symbols.begin() + taken);
    while (taken < wanted) {
      const auto end = tier.symbols.begin() + taken;
      if (std::find(tier.symbols.begin(), end, --spare) == end) tier.symbols[taken++] = spare;
    }
  }
  return best[0].cost;
}

}  // namespace

Plan plan_plane(const Byte* plane, std::size_t count) {
  Plan best{.expected_size = count};
  if (count < 16 * kGroupSize) return best;
  Sample sample = take_sample(plane, count);
  if (sample.is_noise()) return best;

  const Cost header = std::uint64_t{kTierHeaderBytes} * 8 * kBit * sample.size / count;
  Cost least = sample.size * 8 * kBit;
  unsigned constant_bits = 0;
  // With few different values, setting bits aside only adds a pass.
  const bool spread_out = std::uint64_t{sample.equal_pairs} * 8 < sample.all_pairs();
  for (unsigned shift = 0; shift < 8; ++shift) {
    const std::size_t alphabet = 256 >> shift;
    std::uint32_t odd = 0;
    for (std::size_t value = 1; value < alphabet; value += 2) odd += sample.counts[value];
    const bool next_bit_constant = constant_bits == shift && (odd == 0 || odd == sample.size);

    Plan plan{.shift = shift, .low_bits_constant = shift > 0 && constant_bits == shift};
    const Ranking ranking(sample.counts.data(), alphabet);
    Cost cost =
        shift == 0 ? 0 : sample.size * ((plan.low_bits_constant ? 0 : shift * kBit) + kPass);
    if (ranking.size() > 1) cost += choose_tiers(ranking, sample.size, header, plan);
    if (ranking.size() == 1) {
      // The encoder notices if the rest is really constant; this tier is for when it is not quite.
      plan.tiers[plan.tier_count++] = {.bits = 1, .symbols = {ranking.value(0)}, .skewed = true};
    }
    if (cost < least) {
      least = cost;
      best = plan;
    }
    if (ranking.size() == 1 || !spread_out) break;

    if (next_bit_constant) ++constant_bits;
    for (std::size_t value = 0; value < alphabet / 2; ++value) {
      sample.counts[value] = sample.counts[2 * value] + sample.counts[2 * value + 1];
    }
  }
  best.expected_size = std::uint64_t{least} * count / sample.size / (8 * kBit);
  best.has_runs = sample.has_runs();
  return best;
}

}  // namespace ckpt::codec
