// The .npy format: one array, as a header and its bytes.
#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <optional>

namespace ckpt::formats::numpy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

// Gives up to `count` bytes from the start of a file.
using Peek = std::function<std::string(std::size_t count)>;

// A tensor, or an object if the array's type has no DType.
Node read_npy(const SourcePtr& file, const Peek& peek);

// The tensor that holds the bytes of a node that read_npy() gave; null for arrays of objects.
const Node* tensor_within(const Node& array);

// The parts of a .npy file that holds `node`, or nothing if that is no array. A tensor must have
// a source and a dtype that NumPy knows.
std::optional<std::vector<SourcePtr>> npy_parts(const Node& node);

}  // namespace ckpt::formats::numpy
