// A few rows of a transposed matrix touch all of its storage, so many rows are gathered at once, as
// a band. All views and threads share a few bands, so that memory does not grow with their number.
#pragma once

#include <ckpt/source.h>

namespace ckpt {

inline constexpr std::uint64_t kBandBytes = 6 << 20;

struct BandName {
  std::uint64_t view = 0, number = 0;

  bool operator==(const BandName&) const = default;
};

// Copies from `offset` of a band of `size` bytes, which `gather` fills if it is not at hand.
void read_from_band(BandName name, std::size_t size,
                    const std::function<void(MutableBytes)>& gather, std::size_t offset,
                    MutableBytes out);

}  // namespace ckpt
