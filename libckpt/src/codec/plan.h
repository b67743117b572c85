// Choosing how to code a plane from a sample of it. The choice uses integers only, so it is the
// same on every CPU.
#pragma once

#include <array>

#include "codec/kernels.h"
#include "core/bytes.h"

namespace ckpt::codec {

// Gives the commonest values short codes and passes the others on to the next tier.
struct Tier {
  unsigned bits = 0;
  std::array<Byte, 7> symbols{};  // 2^bits - 1 of them.
  bool skewed = false;            // So few escape that the codes are worth coding in turn.
};

struct Plan {
  static constexpr std::size_t kMostTiers = 6;

  // Set low bits aside; the tiers then apply to what is left of each value.
  unsigned shift = 0;
  bool low_bits_constant = false;
  std::array<Tier, kMostTiers> tiers{};
  std::size_t tier_count = 0;

  std::size_t expected_size = 0;
  // Neighbours are equal far more often than chance has it, so zstd may do better.
  bool has_runs = false;
};

Plan plan_plane(const Byte* plane, std::size_t count);

// Where sample number `i` starts, below `range`. The positions keep to no stride, which could fall
// in step with a matrix's rows.
constexpr std::size_t sample_position(std::uint32_t i, std::size_t range) {
  constexpr std::uint32_t kGoldenRatio = 0x9e3779b9;
  return static_cast<std::uint64_t>(i * kGoldenRatio) * range >> 32;
}

inline std::uint64_t element_at(const Byte* elements, std::size_t index, unsigned width) {
  switch (width) {
    case 1: return elements[index];
    case 2: return load<std::uint16_t>(elements + 2 * index);
    case 4: return load<std::uint32_t>(elements + 4 * index);
    default: return load<std::uint64_t>(elements + 8 * index);
  }
}

}  // namespace ckpt::codec
