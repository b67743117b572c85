// PyTorch's names for dtypes and storages.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::torch {

// From a reference such as torch.float32.
DType dtype_of(const Node& reference);

// From a reference such as torch.FloatStorage. An untyped storage holds uint8.
DType dtype_of_storage(const Node& reference);
// "FloatStorage"; nothing for the newer dtypes, whose storages are untyped.
std::optional<std::string> storage_class_of(DType dtype);

// The bytes in each of the elements that a storage's size counts.
inline std::uint64_t storage_unit(DType dtype) { return (info(dtype).bits + 7) / 8; }

}  // namespace ckpt::formats::torch
