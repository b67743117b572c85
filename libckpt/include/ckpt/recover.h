#pragma once

#include <ckpt/checkpoint.h>

namespace CKPT_PUBLIC ckpt {

// In the metadata of a checkpoint that lost something in recovery. Neither resuming nor retention
// takes such a file for a whole checkpoint.
inline constexpr std::string_view kRecoveredKey = "recovered";

struct Recovery {
  std::uint64_t saved_count = 0;
  std::vector<std::string> lost{};
  // False if part of the tree is gone too, so that `lost` cannot name all that is missing.
  bool tree_is_whole = true;

  bool lost_anything() const { return !lost.empty() || !tree_is_whole; }
};

// Saves every intact tensor of a truncated or damaged ckz to a new file. There, a map lacks the
// keys of lost tensors, and a sequence has null in their place.
Recovery recover(const std::filesystem::path& path, const std::filesystem::path& destination,
                 const Work& work = {});

}  // namespace CKPT_PUBLIC ckpt
