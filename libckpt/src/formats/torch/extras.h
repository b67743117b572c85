// What our files carry in a record that PyTorch ignores: Checkpoint::metadata, and the attributes
// of tensors that PyTorch has no word for, such as Burn's parameter ids.
#pragma once

#include <ckpt/checkpoint.h>

namespace ckpt::formats::torch {

inline constexpr std::string_view kExtrasRecord = "libckpt/extras";

// Whether the pickle cannot say all of them.
bool has_foreign_attributes(const Tensor& tensor);

std::string encode_extras(const Checkpoint& checkpoint);
// `checkpoint.root` has just been read from the pickle.
void apply_extras(std::string_view record, Checkpoint& checkpoint);

}  // namespace ckpt::formats::torch
