// The Python literals of a .npy header: dicts, lists, tuples, strings, counts and booleans.
#pragma once

#include <ckpt/tree.h>

namespace ckpt::formats::numpy {

// Throws `mismatch` for any other text.
Node parse_literal(std::string_view text);
std::string to_literal(const Node& node);

}  // namespace ckpt::formats::numpy
