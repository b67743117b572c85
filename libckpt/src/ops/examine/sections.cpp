// Divides a tree into parts that each have one role.
#include "ops/examine/sections.h"

#include <algorithm>
#include <set>

#include "formats/burn/vocabulary.h"
#include "ops/examine/nodes.h"
#include "ops/examine/roles.h"

namespace ckpt::examine {
namespace {

// How far down parts are looked for, as in {"app": {"state": {"model": ...}}}.
constexpr int kDeepestSection = 3;

// As Detectron2's {"trainer": {"_trainer": {"optimizer": ...}}}.
bool holds_parts(const Node& node) {
  return any_edge(node, [](const Node& child) {
    return role_by_structure(child) || any_edge(child, role_by_structure);
  });
}

bool looks_like_weights(const Node& node) {
  return node.is(Kind::map) && any_edge(node, [](const Node& value) {
           if (!is_array(value)) return looks_like_weights(value);
           return info(value.tensor().dtype).type_class == DTypeClass::real;
         });
}

// Goes down through wrappers that have only settings beside one container of tensors.
void locate_weights(Section& section) {
  section.weights_path = section.path;
  section.weights = section.node;
  if (!section.node.is(Kind::map) || section.path.empty()) return;
  if (any_edge(section.node, is_array)) return;
  std::vector<Child> holders = children(section.node);
  std::erase_if(holders, [](const Child& child) {
    return !is_container(child.node) || !holds_tensors(child.node);
  });
  if (holders.size() > 1 && section.role == Role::average) {
    std::erase_if(holders, [](const Child& child) { return !Words(child.name).say_average(); });
  }
  if (holders.size() != 1) return;
  const Words words(holders[0].name);
  if (words.say_average() ||
      words.any_of({"state", "model", "module", "weights", "params", "parameters"})) {
    section.weights_path = join_path(section.path, holders[0].name);
    section.weights = holders[0].node;
  }
}

bool starts_with(const Node& key, std::string_view prefix) {
  return key.is(Kind::text) && key.as_text().starts_with(prefix);
}

// The keys of a flat state dict that start with `prefix`, if there are arrays among them.
std::optional<Section> keys_within(const Section& outer, std::string_view prefix, Role role) {
  if (!outer.weights.is(Kind::map)) return std::nullopt;
  Node node = Map();
  for (const auto& [key, value] : outer.weights.map()) {
    if (starts_with(key, prefix)) node.map().set(key.as_text().substr(prefix.size()), value);
  }
  if (!any_edge(node, is_array)) return std::nullopt;
  return Section{role, outer.weights_path, std::string(prefix), node, outer.weights_path, node};
}

// An average kept as a submodule: its keys share a prefix and its shapes are those of other keys.
std::optional<Section> average_within(const Section& model) {
  for (const std::string_view prefix : {"ema.", "model_ema.", "ema_model.", "swa_model."}) {
    std::optional<Section> average = keys_within(model, prefix, Role::average);
    if (!average) continue;
    std::set<Shape> shapes;
    for (const auto& [key, value] : model.weights.map()) {
      if (is_array(value) && !starts_with(key, prefix)) shapes.insert(value.tensor().shape);
    }
    const auto is_foreign = [&](const Node& value) {
      return is_array(value) && !shapes.contains(value.tensor().shape);
    };
    if (!any_edge(average->node, is_foreign)) return average;
  }
  return std::nullopt;
}

// People flatten a whole checkpoint into dotted keys to save it as safetensors.
std::optional<Section> optimizer_within(const Section& model) {
  for (const std::string_view prefix : {"optimizer.", "optim.", "opt."}) {
    std::optional<Section> optimizer = keys_within(model, prefix, Role::optimizer);
    if (optimizer && !has_layers(optimizer->node)) return optimizer;
  }
  return std::nullopt;
}

class Finder {
 public:
  std::vector<Section> find(const Checkpoint& checkpoint) && {
    const Node& root = checkpoint.root;
    const std::optional<Role> built_as = role_by_structure(root);
    sections_.push_back({.role = built_as.value_or(Role::other), .node = root});
    if (!built_as && formats::burn::is_burn_tree(checkpoint)) {
      sections_[0].role = holds_tensors(root) ? Role::model : Role::scheduler;
    } else if (!built_as) {
      add_parts("", root, 1);
      dismiss_doubtful_models();
      if (has_loose_weights(root)) sections_[0].role = Role::model;
    }
    for (std::size_t i = 0; i < sections_.size(); ++i) {
      if (!sections_[i].holds_weights() || !sections_[i].key_prefix.empty()) continue;
      locate_weights(sections_[i]);
      if (sections_[i].role == Role::average) {
        // ema-pytorch keeps the raw weights, too, in its state.
        if (!keys_within(sections_[i], "online_model.", Role::model)) continue;
        sections_[i].role = Role::callback;
      }
      for (const auto within : {average_within, optimizer_within}) {
        if (auto inner = within(sections_[i])) sections_.push_back(std::move(*inner));
      }
    }
    return std::move(sections_);
  }

 private:
  // Beside a real model, statistics, a replay buffer, gradients or the best weights so far are not
  // more of it.
  void dismiss_doubtful_models() {
    std::vector<Section*> doubtful;
    bool found_model = false;
    for (Section& section : sections_) {
      if (section.role != Role::model) continue;
      const std::string key = section.path.substr(section.path.rfind('/') + 1);
      const bool is_sure = !Words(key).any_of({"best", "grad", "grads", "gradients"}) &&
                           (recognise(key, section.node) || holds_layers(section.node));
      found_model |= is_sure;
      if (!is_sure) doubtful.push_back(&section);
    }
    if (!found_model) return;
    for (Section* section : doubtful) section->role = Role::other;
  }

  // Whether the root has weights of its own, beside its parts.
  bool has_loose_weights(const Node& root) const {
    if (sections_.size() == 1) return holds_tensors(root);
    if (!any_edge(root, is_array) || !looks_like_weights(root)) return false;
    return std::ranges::count(sections_, Role::model, &Section::role) == 0 || has_layers(root);
  }

  // Makes sections of the children of `node`, unless it is one whole, like a nested model.
  bool add_parts(const std::string& path, const Node& node, int depth) {
    if (depth > kDeepestSection || !is_container(node)) return false;
    const std::size_t before = sections_.size();
    // Lightning's weight averaging moves the raw weights aside and puts the average in their place.
    const bool swapped = field(node, "current_model_state") && field(node, "averaging_state");
    bool recognised = field(node, "step") || field(node, "epoch") || field(node, "global_step");
    recognised = recognised && depth == 1;
    for (const Child& child : children(node)) {
      if (child.name.starts_with('~')) continue;  // How a value is made, and no key.
      std::optional<Role> role = recognise(child.name, child.node);
      if (swapped && child.name == "state_dict") role = Role::average;
      if (swapped && child.name == "averaging_state") role = Role::callback;
      if (!role && !is_container(child.node)) continue;
      recognised |= add(join_path(path, child.name), child.node, role, depth);
    }
    if (!recognised) sections_.resize(before);
    return recognised;
  }

  // Returns whether anything was recognised.
  bool add(const std::string& path, const Node& node, std::optional<Role> role, int depth) {
    const std::size_t position = sections_.size();
    sections_.push_back({.role = role.value_or(Role::other), .path = path, .node = node});
    if (role == Role::callback && path.ends_with("callbacks")) {
      add_callbacks(path, node);
    } else if (role_by_structure(node)) {
      return true;
    } else if (add_optimizers(path, node)) {
      if (role == Role::hyperparameters) sections_[position].role = Role::other;
      return true;
    } else if (!role || (role == Role::progress && holds_parts(node))) {
      if (add_parts(path, node, depth + 1)) return true;
      if (!role && looks_like_weights(node)) sections_[position].role = Role::model;
    }
    return role.has_value();
  }

  // A list or a map that holds nothing but optimizers.
  bool add_optimizers(const std::string& path, const Node& node) {
    const auto is_optimizer = [](const Node& item) { return field(item, "param_groups"); };
    if (!any_edge(node, is_optimizer)) return false;
    const std::vector<Child> items = children(node);
    if (!std::ranges::all_of(items, is_optimizer, &Child::node)) return false;
    for (const Child& item : items) {
      sections_.push_back({Role::optimizer, join_path(path, item.name), "", item.node});
    }
    return true;
  }

  void add_callbacks(const std::string& path, const Node& callbacks) {
    for (const Child& child : children(callbacks)) {
      if (child.is_detail) continue;
      const bool averages = recognise(child.name, child.node) == Role::average;
      sections_.push_back(
          {averages ? Role::average : Role::callback, join_path(path, child.name), "", child.node});
    }
  }

  std::vector<Section> sections_;
};

}  // namespace

std::vector<Section> find_sections(const Checkpoint& checkpoint) {
  return Finder().find(checkpoint);
}

}  // namespace ckpt::examine
