#pragma once

#include <ckpt/checkpoint.h>

namespace ckpt::container {

struct Salvage {
  // Reading a tensor that is not intact throws `corrupt`.
  Checkpoint checkpoint;
  bool tree_is_whole;
};

// Opens a ckz by searching it for intact records, without trusting its header, index or end.
Salvage salvage(const SourcePtr& file, const std::string& name, const std::filesystem::path& path);

}  // namespace ckpt::container
