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

// One of the parts into which the work on a band is cut, so that the threads that need it all help.
struct Share {
  std::size_t number = 0, count = 1;
};

// Copies from `offset` of a band of `size` bytes, whose shares `gather` fills if they are not at
// hand.
void read_from_band(BandName name, std::size_t size,
                    const std::function<void(MutableBytes, Share)>& gather, std::size_t offset,
                    MutableBytes out);

}  // namespace ckpt
