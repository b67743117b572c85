// From PyTorch's weights to a record that the Rust framework Burn loads (docs/formats/burn.md).
// Save the result as mpk, mpk.gz, json, json.gz or bpk. No tensor is read until then.
#pragma once

#include <ckpt/checkpoint.h>

#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// Burn stores a Linear's weight transposed and an Embedding's as it is. These settle the matrices
// that could be either. Each is a glob for a layer or its weight, as in "blocks.*.attention.key";
// "*" alone stands for all that nothing else settles.
struct MatrixKinds {
  std::vector<std::string> linear{};     // --linear
  std::vector<std::string> embedding{};  // --embedding
};

// Both throw `mismatch`, naming the flag that helps, rather than guess a layout or drop a weight.

// --like: the tree and parameter ids of `like`, which a Burn model saved, with these weights.
Checkpoint fill_burn_record(const Checkpoint& weights, const Checkpoint& like,
                            const MatrixKinds& kinds = {});

// --layout burn: Linear transposed, norms renamed, constants and parameter ids supplied.
Checkpoint to_burn_layout(const Checkpoint& weights, const MatrixKinds& kinds = {});

}  // namespace CKPT_PUBLIC ckpt
