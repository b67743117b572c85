// --layout burn: Burn's names and layouts, worked out from the weights alone.
#include <unordered_map>
#include <unordered_set>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/vocabulary.h"
#include "ops/burn/orientation.h"

namespace ckpt {
namespace {

namespace burn = formats::burn;
using ops::Evidence, ops::Weight;

class Layers {
 public:
  explicit Layers(std::span<const Weight> weights) {
    for (const Weight& weight : weights) shapes_.emplace(weight.name, &weight.tensor().shape);
  }

  bool has_bias(const Weight& weight) const { return shapes_.contains(weight.sibling("bias")); }

  // Only a Linear has a bias beside its matrix, and the bias is as long as its output.
  Evidence examine(const Weight& matrix) const {
    const Shape* bias = shape_of(matrix.sibling("bias"));
    const Shape& shape = matrix.tensor().shape;
    if (!bias) return Evidence::none;
    if (*bias == Shape{shape[0]}) {
      return shape[0] == shape[1] ? Evidence::square_linear : Evidence::transposed;
    }
    return *bias == Shape{shape[1]} ? Evidence::linear_as_is : Evidence::none;
  }

  // A layer whose weight is a vector is a norm, or a PReLU if that is one number and all it has.
  std::string burn_name(const Weight& weight) const {
    const Shape* scale = shape_of(weight.sibling("weight"));
    if (!scale || scale->size() != 1) return weight.name;
    if (weight.field() == "bias") return weight.sibling("beta");
    if (weight.field() != "weight") return weight.name;
    const bool is_prelu = *scale == Shape{1} && !has_bias(weight);
    return weight.sibling(is_prelu ? "alpha" : "gamma");
  }

 private:
  const Shape* shape_of(const std::string& name) const {
    const auto found = shapes_.find(name);
    return found == shapes_.end() ? nullptr : found->second;
  }

  std::unordered_map<std::string_view, const Shape*> shapes_;
};

void require_plain_layers(const ops::Weights& weights) {
  if (!weights.stray.empty()) {
    throw Error(ErrorKind::mismatch,
                "is no weight; pick out the model with --select, or leave this out with --exclude")
        .at_path(weights.stray);
  }
  for (const Weight& weight : weights.tensors) {
    const std::string_view field = weight.field();
    std::string_view cause;
    if (field.starts_with("weight_ih")) {
      cause = "is part of a recurrent layer, whose gates Burn keeps apart; split them in PyTorch";
    } else if (field == "weight_v" || field == "weight_orig" || field.starts_with("original")) {
      cause = "is part of a reparametrized weight; remove the parametrization in PyTorch";
    } else if (weight.name.find("~arguments") != std::string::npos) {
      cause = "is part of a Python object, not a dense weight; leave that out with --exclude";
    }
    if (!cause.empty()) throw Error(ErrorKind::mismatch, std::string(cause)).at_path(weight.path);
  }
}

void add_constants(Map& layer) {
  const auto add = [&](std::initializer_list<const char*> names, std::size_t length = 0) {
    for (const char* name : names) {
      if (layer.find(name)) continue;
      layer.set(name, length == 0 ? Node() : Node::list(std::vector<Node>(length)));
    }
  };
  if (layer.find("running_mean")) add({"momentum"});
  if (layer.find("gamma")) add({"epsilon"});
  const Node* weight = layer.find("weight");
  const std::size_t rank = weight && weight->is(Kind::tensor) ? weight->tensor().shape.size() : 0;
  if (rank < 3) return;
  // Those of a transposed convolution, of which a plain one skips what it does not have.
  add({"bias"});
  add({"stride", "kernel_size", "dilation", "padding", "padding_out"}, rank == 3 ? 0 : rank - 2);
  add({"groups"});
  add({"channels"}, 2);
}

void add_all_constants(Node& node) {
  for_each_edge(node, add_all_constants);
  if (node.is(Kind::map)) add_constants(node.map());
}

}  // namespace

Checkpoint to_burn_layout(const Checkpoint& weights, const MatrixKinds& kinds) {
  if (burn::is_burn_tree(weights)) return weights;
  ops::Weights found = ops::weights_of(weights.root);
  require_plain_layers(found);
  ops::unwrap_names(found.tensors);
  ops::split_attention(found.tensors);
  const Layers layers(found.tensors);
  const std::vector<bool> transposed = ops::orient(
      found.tensors, kinds, [&](std::size_t i) { return layers.examine(found.tensors[i]); });

  std::vector<Child> parameters;
  std::unordered_set<std::string> ids;
  for (std::size_t i = 0; i < found.tensors.size(); ++i) {
    const Weight& weight = found.tensors[i];
    Tensor tensor = ops::for_burn(weight.tensor(), transposed[i]);
    std::string id = burn::id_for_name(weight.name);
    while (!ids.insert(id).second) id = burn::id_for_name(id);
    burn::set_parameter_id(tensor, id);
    parameters.push_back({layers.burn_name(weight), std::move(tensor)});
    if (transposed[i] && !layers.has_bias(weight))
      parameters.push_back({weight.sibling("bias"), {}});
  }
  Checkpoint result = weights;
  result.root = ops::nest_weights(parameters);
  add_all_constants(result.root);
  result.metadata.set(burn::kBurnKey, burn::default_envelope());
  return result;
}

}  // namespace ckpt
