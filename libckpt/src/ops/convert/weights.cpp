// --weights: from wherever a framework keeps them to a plain state dict.
#include <algorithm>

#include "core/fail.h"
#include "ops/convert/edit.h"

namespace ckpt::ops {
namespace {

// A pickled module opens as a map of its weights whose type is the module itself.
bool is_module(const Node& node) {
  if (!node.is(Kind::map) || !node.map().type.is(Kind::object)) return false;
  return node.map().type.object().state.find("_modules") != nullptr;
}

// What its state_dict() would give: tensors, and no longer Parameters.
Node state_dict_of(Map module) {
  module.type = Node();
  return replace_tensors(std::move(module), [](const Node& node) -> Node {
    const Tensor& tensor = node.tensor();
    if (!tensor.attributes.find("parameter")) return node;
    return Tensor{tensor.dtype, tensor.shape, tensor.source};
  });
}

bool is_beneath(const Section& inner, const Section& outer) {
  const std::string& above = outer.weights_path;
  if (&inner == &outer || !outer.key_prefix.empty()) return false;
  if (inner.path == above) return !inner.key_prefix.empty();
  return above.empty() || inner.path.starts_with(above + '/');
}

const Section& only_section(const Anatomy& anatomy, Weights which) {
  const Section* first = which == Weights::raw ? anatomy.raw_weights() : anatomy.averaged_weights();
  const std::string_view kind = which == Weights::raw ? "raw" : "averaged";
  if (!first) {
    fail(ErrorKind::not_found,
         "holds no {} weights that libckpt recognises; find them with `ckpt inspect` and use "
         "--select",
         kind);
  }
  for (const Section& other : anatomy.sections()) {
    if (&other == first || other.role != first->role || is_beneath(other, *first)) continue;
    if (tensors(other.weights).empty()) continue;
    fail(ErrorKind::mismatch, "holds {} weights in both {} and {}; choose with --select", kind,
         first->weights_path, other.weights_path);
  }
  return *first;
}

// Weights may have an average, or an optimizer, in their midst.
Node without_other_sections(const Anatomy& anatomy, const Section& section) {
  Selection others;
  const std::size_t skipped = section.weights_path.empty() ? 0 : section.weights_path.size() + 1;
  for (const Section& other : anatomy.sections()) {
    if (other.role == section.role || other.role == Role::other) continue;
    if (!is_beneath(other, section)) continue;
    others.exclude.push_back(other.key_prefix.empty() ? other.path.substr(skipped)
                                                      : other.key_prefix + '*');
  }
  return prune(section.weights, others);
}

}  // namespace

Node extract_weights(const Anatomy& anatomy, Weights which) {
  Node weights = without_other_sections(anatomy, only_section(anatomy, which));
  if (is_module(weights)) weights = state_dict_of(weights.map());
  // torch.optim.swa_utils.AveragedModel keeps its count beside the model, which it calls "module".
  if (!weights.find("n_averaged")) return weights;
  weights = prune(weights, {.exclude = {"n_averaged"}});
  const auto is_wrapped = [](const Map::Entry& entry) {
    return entry.key.is(Kind::text) && entry.key.as_text().starts_with("module.");
  };
  if (weights.map().empty() || !std::ranges::all_of(weights.map(), is_wrapped)) return weights;
  return strip_prefixes(weights, std::array{std::string("module.")});
}

}  // namespace ckpt::ops
