// Copying a block of elements between any two layouts in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ckpt {

// Both steps count bytes.
struct Dimension {
  std::uint64_t size, from_step, to_step;
};
using Box = std::vector<Dimension>;

// Each element has `width` bytes.
void copy_box(const std::byte* from, std::byte* to, Box box, std::size_t width);

}  // namespace ckpt
