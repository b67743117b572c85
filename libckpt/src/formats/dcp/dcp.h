// Directories of torch.distributed.checkpoint.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::dcp {

// Nothing if the directory is of another kind.
std::optional<Checkpoint> open_directory(const std::filesystem::path& directory,
                                         const OpenOptions& options);

}  // namespace ckpt::formats::dcp
