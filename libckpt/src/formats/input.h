#pragma once

#include <ckpt/checkpoint.h>

#include <filesystem>
#include <string>

namespace ckpt::formats {

// A file that some format may recognise.
struct Input {
  SourcePtr bytes;
  std::string name;              // For error messages.
  std::filesystem::path path{};  // Empty unless it is a file in a directory.
  std::string head{};            // Its first kHeadSize bytes, or all if it is shorter.
};

inline constexpr std::size_t kHeadSize = 512;

}  // namespace ckpt::formats
