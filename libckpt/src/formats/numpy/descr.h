// NumPy's descriptions of element types: "<f4", or a list of fields.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::numpy {

// A code is a description without its byte order: "f4".
std::optional<DType> dtype_of_code(std::string_view code);
std::optional<std::string_view> code_of(DType dtype);
// '<', or '|' for single bytes.
char byte_order_of(DType dtype);

// The bytes that one element takes; nothing if it holds Python objects.
std::optional<std::uint64_t> element_size(const Node& descr);

}  // namespace ckpt::formats::numpy
