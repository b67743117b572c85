#include "formats/torch/modules.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/graph.h"

namespace ckpt::formats::torch {
namespace {

bool is_module(const Node& node) {
  if (!node.is(Kind::object)) return false;
  return std::ranges::all_of(std::array{"_modules", "_parameters", "_buffers"}, [&](auto field) {
    const Node* members =
        node.object().state.is(Kind::map) ? node.object().state.find(field) : nullptr;
    return members && members->is(Kind::map);
  });
}

bool is_exposed(const Node& node) { return node.is(Kind::map) && is_module(node.map().type); }

// Lists the edges that `wanted` picks, each after those beneath it. It does not enter tensors.
class EdgeFinder {
 public:
  using Test = std::function<bool(const Node& parent, const Node& edge)>;

  static std::vector<Node*> find(Node& root, const Test& wanted) {
    EdgeFinder finder(wanted);
    finder.visit(Node(), root, 0);
    return std::move(finder.found_);
  }

 private:
  explicit EdgeFinder(const Test& wanted) : wanted_(wanted) {}

  void visit(const Node& parent, Node& edge, std::size_t depth) {
    if (edge.is_scalar() || edge.is(Kind::tensor)) return;
    require_depth(depth);
    if (seen_.insert(edge.identity()).second) {
      for_each_edge(edge, [&](Node& below) { visit(edge, below, depth + 1); });
    }
    if (wanted_(parent, edge)) found_.push_back(&edge);
  }

  const Test& wanted_;
  std::unordered_set<const void*> seen_;
  std::vector<Node*> found_;
};

// A module's submodules, itself included, and the places of its state dict's values.
struct Anatomy {
  struct Slot {
    std::string key;
    Node* value;
  };

  explicit Anatomy(Node module) { add(module, ""); }

  void add(Node& module, const std::string& prefix) {
    modules.insert(module.identity());
    Map& state = module.object().state.map();
    std::unordered_set<std::string> transient;
    if (const Node* names = state.find("_non_persistent_buffers_set");
        names && names->has_items()) {
      for (const Node& name : names->items()) {
        if (name.is(Kind::text)) transient.insert(name.as_text());
      }
    }
    for (const char* field : {"_parameters", "_buffers"}) {
      for (auto& [name, value] : state.find(field)->map()) {
        if (!name.is(Kind::text) || transient.contains(name.as_text())) continue;
        slots.push_back({prefix + name.as_text(), &value});
      }
    }
    for (auto& [name, child] : state.find("_modules")->map()) {
      if (name.is(Kind::text) && is_module(child)) add(child, prefix + name.as_text() + '.');
    }
  }

  std::unordered_set<const void*> modules;
  std::vector<Slot> slots;
};

// A weight whose attributes hold more than scalars might lead back into its module.
bool is_movable(const Anatomy::Slot& slot) {
  if (!slot.value->is(Kind::tensor)) return slot.value->is(Kind::null);
  const Node* state = slot.value->tensor().attributes.find("state");
  return !state || (state->is(Kind::map) &&
                    std::ranges::all_of(state->map(), &Node::is_scalar, &Map::Entry::value));
}

Node take_weights(const Node& module, const Anatomy& anatomy) {
  Map weights;
  for (const auto& [key, value] : anatomy.slots) {
    if (value->is(Kind::null)) continue;
    if (weights.find(key)) return module;
    weights.set(key, *value);
  }
  for (const auto& [key, value] : anatomy.slots) {
    if (value->is(Kind::tensor)) *value = key;
  }
  weights.type = module;
  return weights;
}

Node put_weights_back(Map weights) {
  Node module = std::exchange(weights.type, {});
  Anatomy anatomy(module);
  std::erase_if(anatomy.slots,
                [](const Anatomy::Slot& slot) { return !slot.value->is(Kind::text); });
  const auto is_present = [&](const Anatomy::Slot& slot) { return weights.find(slot.key); };
  if (anatomy.slots.size() != weights.size() || !std::ranges::all_of(anatomy.slots, is_present)) {
    return weights;
  }
  for (const auto& [key, value] : anatomy.slots) *value = *weights.find(key);
  return module;
}

}  // namespace

void expose_weights(Node& root) {
  std::unordered_set<const void*> submodule_maps;
  for (const Node* module :
       EdgeFinder::find(root, [](const Node&, const Node& edge) { return is_module(edge); })) {
    submodule_maps.insert(module->object().state["_modules"].identity());
  }
  const std::vector<Node*> outermost =
      EdgeFinder::find(root, [&](const Node& parent, const Node& edge) {
        return is_module(edge) && !submodule_maps.contains(parent.identity());
      });
  std::unordered_map<const void*, Anatomy> anatomies;
  std::unordered_map<const void*, int> owners;
  for (const Node* module : outermost) {
    const auto [entry, is_new] = anatomies.try_emplace(module->identity(), *module);
    if (!is_new) continue;
    for (const void* part : entry->second.modules) ++owners[part];
  }
  std::unordered_map<const void*, Node> exposed;
  for (Node* module : outermost) {
    const auto [entry, is_new] = exposed.try_emplace(module->identity(), *module);
    const Anatomy& anatomy = anatomies.at(module->identity());
    // A submodule that is also used elsewhere has to keep its weights.
    const auto is_shared = [&](const void* part) { return owners[part] > 1; };
    if (is_new && std::ranges::none_of(anatomy.modules, is_shared) &&
        std::ranges::all_of(anatomy.slots, is_movable)) {
      entry->second = take_weights(*module, anatomy);
    }
    *module = entry->second;
  }
}

Node restore_modules(const Node& root) {
  const auto wanted = [](const Node&, const Node& edge) { return is_exposed(edge); };
  Node copy = root;
  if (EdgeFinder::find(copy, wanted).empty()) return root;
  copy = replace_tensors(root, [](const Node& tensor) { return tensor; });
  // Each pair also keeps the map alive, so that its identity stays its own.
  std::unordered_map<const void*, std::pair<Node, Node>> restored;
  for (Node* edge : EdgeFinder::find(copy, wanted)) {
    const auto [entry, is_new] = restored.try_emplace(edge->identity());
    if (is_new) entry->second = {*edge, put_weights_back(edge->map())};
    *edge = entry->second.second;
  }
  return copy;
}

}  // namespace ckpt::formats::torch
