#pragma once

#include <ckpt/export.h>

#include <cstddef>
#include <string_view>

namespace CKPT_PUBLIC ckpt {

// How many bytes must be inserted, removed or replaced; for "did you mean".
std::size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace CKPT_PUBLIC ckpt
