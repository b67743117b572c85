#include "ops/burn/weights.h"

#include <ckpt/match.h>

#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/nest.h"

namespace ckpt::ops {
namespace {

using formats::burn::join_name;

struct Place {
  std::string name, path;
  bool in_object = false;
  std::size_t depth = 0;
};

// The dicts in which a pickled module keeps its members.
bool is_member_table(std::string_view key) {
  return key == "_modules" || key == "_parameters" || key == "_buffers";
}

void collect(const Node& node, const Place& place, Weights& found) {
  require_depth(place.depth);
  if (node.is(Kind::tensor)) {
    Weight weight{place.name, place.path, node};
    if (weight.field() != "num_batches_tracked") found.tensors.push_back(std::move(weight));
    return;
  }
  if (node.is(Kind::null)) {
    found.nulls.push_back(place.name);
  } else if (node.is_scalar() && !place.in_object && found.stray.empty()) {
    found.stray = place.path;
  }
  for (const Child& child : children(node)) {
    if (child.is_detail) continue;
    const bool in_object = place.in_object || node.is(Kind::object);
    const bool is_unnamed = in_object && is_member_table(child.name);
    collect(child.node,
            {is_unnamed ? place.name : join_name(place.name, child.name),
             join_path(place.path, child.name), in_object, place.depth + 1},
            found);
  }
}

// One of the three equal parts along the first dimension.
Node third_of(const Tensor& fused, std::size_t part) {
  Tensor tensor{fused.dtype, fused.shape};
  tensor.shape[0] /= 3;
  const std::uint64_t size = tensor.byte_size();
  if (fused.source) tensor.source = slice(fused.source, part * size, size);
  return tensor;
}

}  // namespace

std::string_view Weight::field() const {
  return std::string_view(name).substr(name.rfind('.') + 1);
}

std::string_view Weight::layer() const {
  const std::size_t dot = name.rfind('.');
  return std::string_view(name).substr(0, dot == name.npos ? 0 : dot);
}

std::string Weight::sibling(std::string_view field) const { return join_name(layer(), field); }

Weights weights_of(const Node& root) {
  Weights found;
  collect(root, {}, found);
  return found;
}

void unwrap_names(std::vector<Weight>& weights) {
  std::vector<std::string> names;
  names.reserve(weights.size());
  for (Weight& weight : weights) names.push_back(std::move(weight.name));
  names = unwrapped(names);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i].name = std::move(names[i]);
}

void split_attention(std::vector<Weight>& weights) {
  constexpr std::string_view kFused = "in_proj_";
  std::unordered_set<std::string> fused_layers;
  std::vector<Weight> split;
  for (const Weight& weight : weights) {
    const Shape& shape = weight.tensor().shape;
    if (weight.field() == "in_proj_weight" && shape.size() == 2 && shape[0] == 3 * shape[1]) {
      fused_layers.emplace(weight.layer());
    }
  }
  for (Weight& weight : weights) {
    const std::string layer(weight.layer());
    const Weight parent{.name = layer};
    if (weight.field().starts_with(kFused) && fused_layers.contains(layer) &&
        !weight.tensor().shape.empty() && weight.tensor().shape[0] % 3 == 0) {
      std::size_t part = 0;
      for (const char* projection : {"query", "key", "value"}) {
        split.push_back(
            {join_name(weight.sibling(projection), weight.field().substr(kFused.size())),
             weight.path, third_of(weight.tensor(), part++), true});
      }
    } else if (parent.field() == "out_proj" && fused_layers.contains(std::string(parent.layer()))) {
      split.push_back(
          {join_name(parent.sibling("output"), weight.field()), weight.path, weight.node, true});
    } else {
      split.push_back(std::move(weight));
    }
  }
  weights = std::move(split);
}

Tensor for_burn(const Tensor& tensor, bool transposed) {
  Tensor result{tensor.dtype, tensor.shape.empty() ? Shape{1} : tensor.shape, tensor.source};
  if (!transposed) return result;
  const std::uint64_t rows = tensor.shape[0], columns = tensor.shape[1];
  result.shape = {columns, rows};
  // Burn has no packed dtype, so the writer will refuse such a tensor by its name.
  if (const unsigned bits = info(tensor.dtype).bits; tensor.source && bits >= 8) {
    result.source =
        strided(tensor.source, bits / 8, 0, std::array<Axis, 2>{{{columns, 1}, {rows, columns}}});
  }
  return result;
}

Node nest_weights(std::span<const Child> named) {
  if (named.empty()) fail(ErrorKind::mismatch, "there are no weights to give to Burn");
  const std::optional<Node> root = formats::burn::nest(named, formats::burn::Gaps::closed);
  if (!root) {
    fail(ErrorKind::mismatch,
         "one weight's name is another's, or that of its layer; change one with --rename");
  }
  return *root;
}

}  // namespace ckpt::ops
