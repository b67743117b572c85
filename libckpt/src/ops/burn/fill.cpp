// --like: a Burn model's own record, with its tensors replaced.
#include <ckpt/match.h>

#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.h"
#include "core/text.h"
#include "formats/burn/nest.h"
#include "formats/burn/vocabulary.h"
#include "ops/burn/orientation.h"

namespace ckpt {
namespace {

namespace burn = formats::burn;
using ops::Evidence, ops::Weight;

std::string_view pytorch_name(std::string_view field, const Node& layer) {
  if (field == "gamma" && !layer.find("weight")) return "weight";
  if (field == "alpha" && !layer.find("weight") && !layer.find("gamma")) return "weight";
  return field == "beta" && !layer.find("bias") ? "bias" : field;
}

// The leaves of `node` are positions in `keys`.
void assign_keys(const Node& node, const std::string& key, std::vector<std::string>& keys) {
  if (node.is(Kind::integer)) keys[node.as_integer()] = key;
  const std::vector<Child> members = children(node);
  for (const Child& member : members) {
    const bool is_leaf = member.node.is(Kind::integer);
    const bool is_variant = members.size() == 1 && !is_leaf &&
                            std::isupper(static_cast<unsigned char>(member.name.front())) != 0;
    const std::string_view step = is_leaf ? pytorch_name(member.name, node) : member.name;
    assign_keys(member.node, is_variant ? key : burn::join_name(key, step), keys);
  }
}

// Names in which the two frameworks agree: without the variants of Rust enums, with indices that
// count only the layers that have weights, and with PyTorch's words for the parameters of norms.
std::vector<std::string> common_keys(std::span<const Weight> weights) {
  std::vector<Child> named;
  for (const Weight& weight : weights) named.push_back({weight.name, named.size()});
  std::vector<std::string> keys(weights.size());
  assign_keys(ops::nest_weights(named), "", keys);
  return keys;
}

// For each of the record's parameters, the weight that fills it.
std::vector<Weight> pair_up(std::span<const Weight> places, std::span<const Weight> weights) {
  const std::vector<std::string> wanted = common_keys(places), stored = common_keys(weights);
  const KeyMatch match = match_keys(wanted, stored);
  if (!match.ambiguities.empty()) fail(ErrorKind::mismatch, "{}", match.ambiguities.front());
  std::vector<Weight> paired;
  std::vector<std::string> missing, unused;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (match.stored_of[i]) {
      paired.push_back(weights[*match.stored_of[i]]);
    } else {
      missing.push_back(places[i].name);
    }
  }
  for (const std::size_t i : match.unexpected) unused.push_back(weights[i].path);
  if (missing.empty() && unused.empty()) return paired;

  std::string message = "does not fit the record given to --like";
  if (!missing.empty()) message += "; it has nothing for " + some_of(missing);
  if (!unused.empty()) message += "; the record has no place for " + some_of(unused);
  if (const std::optional<Rename> prefix = suggest_prefix(wanted, stored)) {
    message +=
        fmt::format("; names that start '{}' here start '{}' there", prefix->from, prefix->to);
  }
  fail(ErrorKind::mismatch, "{}; use --select, --exclude, --strip-prefix or --rename", message);
}

// Burn's Linear has a field for its bias even without one; its Embedding has none.
std::unordered_set<std::string> bias_fields(const ops::Weights& record) {
  std::unordered_set<std::string> names(record.nulls.begin(), record.nulls.end());
  for (const Weight& place : record.tensors) {
    if (place.field() == "bias") names.insert(place.name);
  }
  return names;
}

Evidence examine(const Shape& matrix, const Shape& place, bool is_linear) {
  if (matrix != place) return Evidence::transposed;
  if (matrix[0] != matrix[1]) return is_linear ? Evidence::linear_as_is : Evidence::as_is;
  return is_linear ? Evidence::square_linear : Evidence::none;
}

Node fill(const Weight& place, const Weight& weight, bool transposed) {
  Tensor tensor = ops::for_burn(weight.tensor(), transposed);
  const Tensor& wanted = place.tensor();
  const auto is_real = [](DType dtype) { return info(dtype).type_class == DTypeClass::real; };
  if (tensor.shape != wanted.shape || is_real(tensor.dtype) != is_real(wanted.dtype)) {
    throw Error(
        ErrorKind::mismatch,
        fmt::format("is a {}{}, but {} in the record given to --like is a {}", repr(weight.node),
                    transposed ? " to be transposed" : "", place.name, repr(place.node)))
        .at_path(weight.path);
  }
  tensor.attributes = wanted.attributes;
  return tensor;
}

}  // namespace

Checkpoint fill_burn_record(const Checkpoint& weights, const Checkpoint& like,
                            const MatrixKinds& kinds) {
  if (!burn::is_burn_tree(like)) {
    fail(ErrorKind::mismatch, "--like needs a record that a Burn model saved");
  }
  const ops::Weights record = ops::weights_of(like.root);
  const std::vector<Weight>& places = record.tensors;
  std::vector<Weight> found = ops::weights_of(weights.root).tensors;
  ops::unwrap_names(found);
  if (std::ranges::count(places, "in_proj_weight", &Weight::field) == 0)
    ops::split_attention(found);
  const std::vector<Weight> paired = pair_up(places, found);

  const std::unordered_set<std::string> biases = bias_fields(record);
  const std::vector<bool> transposed = ops::orient(paired, kinds, [&](std::size_t i) {
    if (burn::is_burn_tree(weights)) return Evidence::as_is;
    return examine(paired[i].tensor().shape, places[i].tensor().shape,
                   biases.contains(places[i].sibling("bias")));
  });

  std::unordered_map<const void*, Node> filled;
  for (std::size_t i = 0; i < places.size(); ++i) {
    filled.emplace(places[i].node.identity(), fill(places[i], paired[i], transposed[i]));
  }
  Checkpoint result = weights;
  result.root = replace_tensors(like.root, [&](const Node& place) {
    const auto entry = filled.find(place.identity());
    return entry == filled.end() ? place : entry->second;
  });
  result.metadata.set(burn::kBurnKey, *like.metadata.find(burn::kBurnKey));
  return result;
}

}  // namespace ckpt
