// Each of these is stated in docs/limits.md.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ckpt::limits {

inline constexpr std::size_t kDepth = 2000;
inline constexpr std::size_t kRank = 64;
inline constexpr std::uint64_t kNodes = 100'000'000;
// Paths that exist only because a node is referred to more than once.
inline constexpr std::uint64_t kRepeatedPaths = 20'000'000;
// The length of all paths and of the text at their ends, added up.
inline constexpr std::uint64_t kPathBytes = std::uint64_t{8} << 30;
// A header, index or pickle, after decompression.
inline constexpr std::uint64_t kStructureBytes = std::uint64_t{2} << 30;

}  // namespace ckpt::limits
