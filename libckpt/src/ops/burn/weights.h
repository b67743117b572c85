// A model's tensors under dotted names, whichever way its file nests them.
#pragma once

#include <ckpt/walk.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::ops {

struct Weight {
  std::string name;  // "encoder.fc.weight"
  std::string path;  // In the tree that it came from.
  Node node;
  bool is_linear = false;  // Known from more than its shape.

  const Tensor& tensor() const { return node.tensor(); }
  std::string_view field() const;                     // "weight"
  std::string_view layer() const;                     // "encoder.fc"
  std::string sibling(std::string_view field) const;  // "encoder.fc.bias"
  bool is_matrix() const { return field() == "weight" && tensor().shape.size() == 2; }
};

struct Weights {
  // Without the counters of batch norms, which Burn has no place for.
  std::vector<Weight> tensors;
  // The names of the nulls, which in a Burn record are constants and absent parameters.
  std::vector<std::string> nulls;
  // The path of the first value that is neither, unless it is an attribute of a pickled module.
  std::string stray;
};

Weights weights_of(const Node& root);

// Takes wrappers such as "module." out of the names.
void unwrap_names(std::vector<Weight>& weights);
// Replaces the fused projections of torch.nn.MultiheadAttention by the four Linears of Burn's.
void split_attention(std::vector<Weight>& weights);

// Only its dtype and elements: transposed if asked, and of rank 1 if it was a scalar.
Tensor for_burn(const Tensor& tensor, bool transposed);

// The tree that the names describe. Indices are renumbered from 0, as Burn's importer does.
Node nest_weights(std::span<const Child> named);

}  // namespace ckpt::ops
