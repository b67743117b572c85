// Removing a checkpoint so that a kill at any moment leaves nothing that looks complete. A
// directory is first renamed to a hidden name. Several parts are first listed in a hidden journal,
// which takes effect when the first of them goes.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"

namespace ckpt::catalog {

// After this long, nobody is still writing it.
inline constexpr std::chrono::hours kSurelyAbandoned(24);

// `parts` lie in one folder.
void discard(std::span<const io::Path> parts);

struct Remains {
  std::uint64_t size = 0;
  // The visible names that belong to it.
  std::vector<std::string> parts{};
};

// Nothing unless the hidden file or directory is ours and nobody needs it any more.
std::optional<Remains> remains_at(const io::Path& hidden);
// Looks again, and removes them.
void clear_remains(const io::Path& hidden);

}  // namespace ckpt::catalog
