#pragma once

#include <span>
#include <vector>

#include "io/file.h"

namespace ckpt::ops {

// For a copy of `source`, which has these files: that of a private checkpoint is private too.
std::filesystem::perms permissions_like(const io::Path& source, std::vector<io::Path> files);

// Throws if writing `destination` would replace one of `sources`, under any name.
void require_distinct(std::span<const io::Path> sources, const io::Path& destination);

}  // namespace ckpt::ops
