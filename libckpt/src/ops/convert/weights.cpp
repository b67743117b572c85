// --weights: from wherever a framework keeps them to a plain state dict.
#include <algorithm>

#include "core/fail.h"
#include "ops/convert/edit.h"

namespace ckpt::ops {
namespace {

const Node* attribute(const Node& node, const Node& key) {
  return (node.is(Kind::object) ? node.object().state : node).find(key);
}

bool is_module(const Node& node) {
  return attribute(node, "_parameters") && attribute(node, "_buffers") &&
         attribute(node, "_modules");
}

// Pickle's protocol 2 spells a set as a call on a list.
bool lists(const Node& names, const Node& name) {
  if (names.is(Kind::object)) return lists(names.object().arguments, name);
  return names == name || (names.has_items() && std::ranges::any_of(names.items(), [&](auto& item) {
                             return lists(item, name);
                           }));
}

// What a pickled module's state_dict() would give.
void add_state(const Node& module, const std::string& prefix, Map& state) {
  if (!is_module(module)) return;
  const Node* transient = attribute(module, "_non_persistent_buffers_set");
  for (const char* group : {"_parameters", "_buffers"}) {
    for (const auto& [key, value] : attribute(module, group)->map()) {
      if (!value.is(Kind::tensor) || (transient && lists(*transient, key))) continue;
      Tensor detached = value.tensor();
      if (!detached.attributes.find("quantization")) detached.attributes = Node();
      state.set(prefix + key.as_text(), std::move(detached));
    }
  }
  for (const auto& [key, child] : attribute(module, "_modules")->map()) {
    add_state(child, prefix + key.as_text() + '.', state);
  }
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
  if (is_module(weights)) {
    Map state;
    add_state(weights, "", state);
    weights = std::move(state);
  }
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
