#include "formats/torch/script.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "core/fail.h"

namespace ckpt::formats::torch {
namespace {

bool is_module(const Node& node) {
  return node.is(Kind::object) && node.object().module.starts_with("__torch__") &&
         node.object().state.is(Kind::map);
}

const Node& attributes_of(const Node& module) { return module.object().state; }

bool is_optimizer(const Node& node) {
  if (!is_module(node)) return false;
  const Node& attributes = attributes_of(node);
  return attributes.find("pytorch_version") && attributes.find("state") &&
         attributes.find("param_groups");
}

// What no state dict has.
bool is_bookkeeping(const Map::Entry& attribute) {
  return attribute.value.is(Kind::null) || attribute.key == "training" ||
         attribute.key == "_is_full_backward_hook";
}

void add(Map& out, const std::string& key, Node value) {
  if (out.find(key)) fail(ErrorKind::unsupported, "two of its values are named {}", repr(key));
  out.set(key, std::move(value));
}

// LibTorch stores a list as the attributes "`name`/0", "`name`/1", ...
std::vector<Node> listed(const Node& module, std::string_view name) {
  std::vector<Node> items;
  while (const Node* item = attributes_of(module).find(fmt::format("{}/{}", name, items.size()))) {
    items.push_back(*item);
  }
  return items;
}

Node flatten(const Node& node);

// LibTorch names a parameter by its address, and Python by its position among all groups.
Node flatten_optimizer(const Node& optimizer) {
  const Map& states = attributes_of(attributes_of(optimizer)["state"]).map();
  Map numbers;
  std::vector<Node> groups;
  const auto number_of = [&](const Node& address) {
    const Node* known = numbers.find(address.as_text());
    return known ? *known : numbers.set(address, numbers.size());
  };
  for (const Node& stored : listed(attributes_of(optimizer)["param_groups"], "param_groups")) {
    std::vector<Node> parameters = listed(stored, "params");
    std::ranges::transform(parameters, parameters.begin(), number_of);
    Map group = flatten(attributes_of(stored)["options"]).map();
    group.set("params", Node::list(std::move(parameters)));
    groups.emplace_back(std::move(group));
  }
  for (const Map::Entry& state : states) number_of(state.key);
  Map numbered;
  for (const auto& [address, number] : numbers) {
    if (const Node* state = states.find(address)) numbered.set(number, flatten(*state));
  }
  return Map{{"state", std::move(numbered)}, {"param_groups", Node::list(std::move(groups))}};
}

void add_attributes(Map& out, const std::string& prefix, const Node& module) {
  const Map& attributes = attributes_of(module).map();
  // What lies beside an optimizer is a section of a checkpoint, not a layer.
  const bool has_sections = std::ranges::any_of(attributes, is_optimizer, &Map::Entry::value);
  for (const Map::Entry& attribute : attributes) {
    if (is_bookkeeping(attribute)) continue;
    const std::string key = prefix + attribute.key.as_text();
    if (is_module(attribute.value) && !has_sections) {
      add_attributes(out, key + '.', attribute.value);
    } else {
      add(out, key, flatten(attribute.value));
    }
  }
}

Node flatten(const Node& node) {
  if (!is_module(node)) return node;
  if (is_optimizer(node)) return flatten_optimizer(node);
  Map flat;
  add_attributes(flat, "", node);
  return flat;
}

}  // namespace

Node flatten_script(const Node& root, const Node& constants) {
  return expecting_structure("its TorchScript module", [&] {
    Node flat = flatten(root);
    for (std::size_t i = 0; i < constants.items().size(); ++i) {
      if (tensors(constants[i]).empty()) continue;
      add(flat.map(), fmt::format("CONSTANTS.c{}", i), constants[i]);
    }
    return flat;
  });
}

}  // namespace ckpt::formats::torch
