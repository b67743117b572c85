// Tells the role of each part of a tree from its name and its structure.
#include "ops/examine/sections.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/graph.h"
#include "ops/examine/parameters.h"

namespace ckpt::examine {
namespace {

// How far down parts are looked for, as in {"app": {"state": {"model": ...}}}.
constexpr int kDeepestSection = 3;

using Names = std::initializer_list<std::string_view>;

bool is_among(std::string_view word, Names names) {
  return std::ranges::find(names, word) != names.end();
}

// The words of a key: "EMACallback{'decay': 0.9}" has "ema" and "callback".
class Words {
 public:
  explicit Words(std::string_view key) {
    key = key.substr(0, key.find('{'));
    const auto at = [&](std::size_t i) { return i < key.size() ? key[i] & 0xff : 0; };
    for (std::size_t i = 0; i < key.size(); ++i) {
      if (!std::isalpha(at(i))) continue;
      const bool starts_word =
          !std::isalpha(at(i - 1)) ||
          (std::isupper(at(i)) && (std::islower(at(i - 1)) || std::islower(at(i + 1))));
      if (starts_word) words_.emplace_back();
      words_.back() += static_cast<char>(std::tolower(at(i)));
    }
  }

  bool any_of(Names names) const {
    return std::ranges::any_of(words_, [&](const auto& word) { return is_among(word, names); });
  }
  bool all_of(Names names) const {
    return !words_.empty() &&
           std::ranges::all_of(words_, [&](const auto& word) { return is_among(word, names); });
  }
  bool say_average() const {
    return any_of({"ema", "emas", "swa", "average", "averaged", "averaging", "shadow"}) ||
           (any_of({"avg"}) && any_of({"model", "net", "params", "weights", "dict"}));
  }

 private:
  std::vector<std::string> words_;
};

bool is_array(const Node& node) { return node.is(Kind::tensor) && !node.tensor().shape.empty(); }

template <class Test>
bool any_edge(const Node& node, const Test& test) {
  bool found = false;
  for_each_edge(node, [&](const Node& edge) { found = found || test(edge); });
  return found;
}

bool is_empty_container(const Node& node) {
  return (node.has_items() && node.items().empty()) || (node.is(Kind::map) && node.map().empty());
}

bool is_layer(const Map::Entry& entry) {
  return is_array(entry.value) && entry.key.is(Kind::text) &&
         is_among(last_word(entry.key.as_text()), {"weight", "bias", "kernel"});
}

bool has_layers(const Node& node) {
  return node.is(Kind::map) && std::ranges::any_of(node.map(), is_layer);
}

bool holds_layers(const Node& node) { return has_layers(node) || any_edge(node, holds_layers); }

bool is_burn_optimizer(const Node& node) {
  return node.is(Kind::map) && !node.map().empty() && node.map().begin()->value.find("__rank");
}

std::optional<Role> role_by_structure(const Node& node) {
  if (field(node, "param_groups") || is_burn_optimizer(node)) return Role::optimizer;
  if (field(node, "n_averaged") || field(node, "shadow_params")) return Role::average;
  if (field(node, "last_epoch") && field(node, "_last_lr")) return Role::scheduler;
  if (node.is(Kind::tuple) && node.find(0) && node[0] == Node("MT19937")) return Role::rng;
  if (field(node, "_growth_tracker")) return Role::scaler;
  if (field(node, "_parameters") && field(node, "_modules")) return Role::model;
  return std::nullopt;
}

// As Detectron2's {"trainer": {"_trainer": {"optimizer": ...}}}.
bool holds_parts(const Node& node) {
  return any_edge(node, [](const Node& child) {
    return role_by_structure(child) || any_edge(child, role_by_structure);
  });
}

// An average that should hold weights may have lost them; the counters of a callback never had any.
bool could_be_average(const Words& words, const Node& node) {
  if (node.is(Kind::tensor)) return false;
  if (holds_tensors(node)) return any_edge(node, is_array) || any_edge(node, is_container);
  if (!words.any_of({"ema", "swa"}) || words.any_of({"config", "args", "kwargs"})) return false;
  if (node.is(Kind::null)) return words.all_of({"ema", "swa", "model", "state", "dict", "weights"});
  return is_empty_container(node) || any_edge(node, is_empty_container);
}

std::optional<Role> role_by_name(const Words& words, const Node& node) {
  if (words.any_of({"rng", "rngs", "prng"}) ||
      (words.any_of({"random"}) && words.any_of({"state", "states"}))) {
    return node.is_scalar() && !node.is(Kind::bytes) ? std::nullopt : std::optional(Role::rng);
  }
  if (words.say_average() && could_be_average(words, node)) return Role::average;
  if (!is_container(node)) return std::nullopt;
  const bool says_model =
      words.any_of({"model", "models", "module", "net", "network", "weights"}) ||
      words.all_of({"state", "dict", "params", "parameters"});
  const bool says_optimizer =
      words.any_of({"optimizer", "optimizers", "optimiser", "optim", "opt", "adam", "adamw"});
  // As "meta_learner" and "opt_model". But a hand-made optimizer may key its state by layer.
  if (has_layers(node) && (says_model || !says_optimizer)) {
    return says_model ? std::optional(Role::model) : std::nullopt;
  }
  if (words.any_of({"scheduler", "schedulers", "sched", "schedule"})) return Role::scheduler;
  if (words.any_of({"scaler", "amp", "precision"})) return Role::scaler;
  if (words.any_of({"callback", "callbacks", "stopping", "averaging"})) return Role::callback;
  if (says_optimizer) {
    if (holds_tensors(node)) return Role::optimizer;
    return is_empty_container(node) ? Role::other : Role::hyperparameters;
  }
  if (words.any_of({"hparams", "hyper", "hyperparameters", "hyperparams", "config", "cfg", "args",
                    "arguments", "kwargs", "options", "settings"})) {
    return Role::hyperparameters;
  }
  if (words.any_of({"loops", "trainer", "progress", "sampler", "dataloader", "loader", "datamodule",
                    "history", "metrics", "meta", "extra"})) {
    return Role::progress;
  }
  if (says_model && holds_tensors(node)) return Role::model;
  return std::nullopt;
}

std::optional<Role> recognise(const std::string& key, const Node& node) {
  // The keys of a state dict's tensors say nothing about roles.
  if (node.is(Kind::tensor) && info(node.tensor().dtype).type_class == DTypeClass::real) return {};
  const std::optional<Role> built_as = role_by_structure(node);
  if (built_as && built_as != Role::model) return built_as;
  const std::optional<Role> named_as = role_by_name(Words(key), node);
  return built_as && named_as != Role::average ? built_as : named_as;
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
    if (!built_as && checkpoint.metadata.find("burn")) {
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

const Node* field(const Node& node, const Node& key) {
  const Node& holder = node.is(Kind::object) ? node.object().state : node;
  return holder.is(Kind::map) ? holder.find(key) : nullptr;
}

bool is_container(const Node& node) {
  return node.has_items() || node.is(Kind::map) || node.is(Kind::object);
}

bool holds_tensors(const Node& node) {
  return node.is(Kind::tensor) || any_edge(node, holds_tensors);
}

std::vector<Section> find_sections(const Checkpoint& checkpoint) {
  return Finder().find(checkpoint);
}

}  // namespace ckpt::examine
