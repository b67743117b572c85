#pragma once

#include "io/file.h"

namespace ckpt::ops {

// What the path leads to through links; for "-", what standard input is connected to.
std::optional<io::Status> source_status(const io::Path& source);

// Throws if writing `destination` would replace one of `sources`, under any name.
void require_distinct(std::span<const io::Path> sources, const io::Path& destination);

}  // namespace ckpt::ops
