#include "codec/plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace ckpt::codec {
namespace {

// A sample is groups of neighbours. A quarter of it is enough to tell noise.
constexpr std::uint32_t kGroupSize = 8;
constexpr std::uint32_t kGroups = 128;
constexpr std::size_t kValuesPerGroup = 512;
constexpr std::uint32_t kNoiseGroups = 32;
constexpr std::uint32_t kSampleSize = kGroups * kGroupSize;

// Costs are in sixteenths of a bit for each sampled value.
using Cost = std::uint32_t;
constexpr Cost kBit = 16;
// What a pass over a value must save to be worth its time.
constexpr Cost kPass = 3;
constexpr unsigned kTierHeaderBytes = 8;
constexpr std::size_t kMostSymbols = 32;
constexpr std::uint64_t kWidestVariety = 12, kNarrowestVariety = 7;

struct Sample {
  std::array<std::uint16_t, 256> counts{};
  std::uint32_t size = 0;
  std::uint32_t equal_pairs = 0;  // Among all pairs of sampled values.
  std::uint32_t uniform_groups = 0;

  explicit Sample(std::span<const std::uint64_t> groups) : size(groups.size() * kGroupSize) {
    // A table for each place in a group, so that counting a common value does not wait for itself.
    std::array<std::array<Byte, 256>, kGroupSize> tables{};
    for (const std::uint64_t group : groups) {
#pragma GCC unroll 8
      for (unsigned i = 0; i < kGroupSize; ++i) ++tables[i][group >> 8 * i & 0xff];
      uniform_groups += group == std::rotl(group, 8) ? 1 : 0;
    }
    for (const auto& table : tables) {
      for (std::size_t value = 0; value < 256; ++value) counts[value] += table[value];
    }
    count_pairs();
  }

  void count_pairs() {
    std::uint32_t squares = 0;
    for (const std::uint16_t count : counts) squares += count * count;
    equal_pairs = (squares - size) / 2;
  }

  bool lowest_bit_is_constant() const {
    std::uint32_t odd = 0;
    for (std::size_t half = 0; half < 128; ++half) odd += counts[2 * half + 1];
    return odd == 0 || odd == size;
  }

  void drop_lowest_bit() {
    std::array<std::uint16_t, 256> halved{};
    for (std::size_t half = 0; half < 128; ++half)
      halved[half] = counts[2 * half] + counts[2 * half + 1];
    counts = halved;
    count_pairs();
  }

  std::uint64_t all_pairs() const { return std::uint64_t{size} * (size - 1) / 2; }
  // How many equally common values would give as many equal pairs.
  std::uint64_t variety() const { return all_pairs() / std::max(1U, equal_pairs); }
  // By chance alone, a group would be mixed more often than a pair is.
  bool has_runs() const {
    const std::uint32_t groups = size / kGroupSize;
    return all_pairs() * (groups - uniform_groups) < (all_pairs() - equal_pairs) * groups;
  }
};

using Groups = std::array<std::uint64_t, kGroups>;

// Fills `groups` from `begin` up to `end`.
void gather(const Byte* plane, std::size_t count, std::uint32_t begin, std::uint32_t end,
            Groups& groups) {
  for (std::uint32_t i = begin; i < end; ++i) {
    const std::size_t at =
        count <= kSampleSize ? i * kGroupSize : sample_position(i, count - kGroupSize);
    groups[i] = load<std::uint64_t>(plane + at);
  }
}

// 256 random bytes take about 162 different values, and only 111 if a bit can be saved.
bool is_noise(std::span<const std::uint64_t, kNoiseGroups> groups) {
  std::array<Byte, 256> seen{};
  for (const std::byte value : std::as_bytes(groups)) seen[static_cast<Byte>(value)] = 1;
  return std::accumulate(seen.begin(), seen.end(), std::uint16_t{0}, std::plus<std::uint16_t>()) >
         140;
}

// The sampled values, commonest first.
class Ranking {
 public:
  Ranking(const std::uint16_t* counts, std::size_t alphabet) {
    std::size_t size = 0;
    for (std::size_t value = 0; value < alphabet; ++value) {
      entries_[size] = counts[value] << 8 | value;
      size += counts[value] != 0 ? 1 : 0;
    }
    size_ = std::min(size, kMostSymbols);
    std::nth_element(entries_.begin(), entries_.begin() + size_, entries_.begin() + size,
                     std::greater());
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
  if (count < 8 * kGroupSize) return best;
  const std::uint32_t wanted =
      count <= kSampleSize ? count / kGroupSize
                           : std::clamp<std::size_t>(count / kValuesPerGroup, kGroups / 2, kGroups);
  Groups groups;
  gather(plane, count, 0, std::min(wanted, kNoiseGroups), groups);
  if (wanted >= kNoiseGroups && is_noise(std::span(groups).first<kNoiseGroups>())) return best;
  gather(plane, count, kNoiseGroups, wanted, groups);
  Sample sample({groups.data(), wanted});
  const bool has_runs = sample.has_runs();

  const Cost header = std::uint64_t{kTierHeaderBytes} * 8 * kBit * sample.size / count;
  Cost least = sample.size * 8 * kBit;
  bool low_bits_constant = true;
  for (unsigned shift = 0; shift < 8; ++shift) {
    const bool next_bit_constant = low_bits_constant && sample.lowest_bit_is_constant();
    // Tiers suit a handful of common values; with fewer, setting more bits aside only wastes them.
    if (sample.variety() <= kWidestVariety) {
      Plan plan{.shift = shift, .low_bits_constant = shift > 0 && low_bits_constant};
      Cost cost = shift == 0 ? 0 : sample.size * ((low_bits_constant ? 0 : shift * kBit) + kPass);
      const Ranking ranking(sample.counts.data(), 256 >> shift);
      if (ranking.size() > 1) {
        cost += choose_tiers(ranking, sample.size, header, plan);
      } else {
        // The encoder notices if the rest is really constant; this tier is for when it is not
        // quite.
        plan.tiers[plan.tier_count++] = {.bits = 1, .symbols = {ranking.value(0)}, .skewed = true};
      }
      if (cost < least) {
        least = cost;
        best = plan;
      }
      // A sign that is constant shows only when all else has been set aside.
      if (ranking.size() == 1 || (sample.variety() < kNarrowestVariety && shift < 4)) break;
    }
    low_bits_constant = next_bit_constant;
    sample.drop_lowest_bit();
  }
  best.expected_size = std::uint64_t{least} * count / sample.size / (8 * kBit);
  best.has_runs = has_runs;
  return best;
}

}  // namespace ckpt::codec
