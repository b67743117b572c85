// Judging from samples whether a reference pays.
#pragma once

#include "container/chunk.h"

namespace ckpt::container {

// A blob that is about to be written.
struct PendingBlob {
  SourcePtr source;
  DType dtype = DType::uint8;
  // Offered to each of its chunks; `reference_source` has the bytes.
  Reference reference{};
  SourcePtr reference_source{};
};

// Smaller blobs are predicted only from the same path in a base: a search would cost more time
// than it could save bytes.
inline constexpr std::uint64_t kSmallestPredictedBlob = 8 << 10;

bool is_worth_a_search(const Source& source);

// Reading a reference takes time, so a tie is not enough.
bool is_clearly_better(const PendingBlob& proposed, const PendingBlob& current);

// Runs `look` for each number below `count`, on all cores.
void in_parallel(std::size_t count, const Work& work, const std::function<void(std::size_t)>& look);

}  // namespace ckpt::container
