#pragma once

#include <ckpt/stream.h>

#include <string>
#include <string_view>
#include <vector>

namespace ckpt::formats::zip {

inline constexpr std::size_t kLongestName = 0xffff;

struct Member {
  std::string name;
  std::vector<SourcePtr> parts;  // At least one.
};

// Writes front to back, without compression, each member's bytes at a multiple of 64. Every part is
// read once, and reading and CRCs use all cores. Archive::appendix() gives `appendix` back.
void write(std::span<const Member> members, OutputStream& output, const Work& work,
           std::string_view appendix = {});

}  // namespace ckpt::formats::zip
