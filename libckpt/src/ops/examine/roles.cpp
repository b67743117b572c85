#include "ops/examine/roles.h"

#include <algorithm>
#include <cctype>

#include "formats/burn/vocabulary.h"
#include "ops/examine/nodes.h"
#include "ops/examine/parameters.h"

namespace ckpt::examine {
namespace {

bool is_among(std::string_view word, Words::Names names) {
  return std::ranges::find(names, word) != names.end();
}

bool is_empty_container(const Node& node) {
  return (node.has_items() && node.items().empty()) || (node.is(Kind::map) && node.map().empty());
}

bool is_layer(const Map::Entry& entry) {
  return is_array(entry.value) && entry.key.is(Kind::text) &&
         is_among(last_word(entry.key.as_text()), {"weight", "bias", "kernel"});
}

bool is_burn_optimizer(const Node& node) {
  return node.is(Kind::map) && !node.map().empty() &&
         formats::burn::rank_of_state(node.map().begin()->value);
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

}  // namespace

Words::Words(std::string_view key) {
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

bool Words::any_of(Names names) const {
  return std::ranges::any_of(words_, [&](const auto& word) { return is_among(word, names); });
}

bool Words::all_of(Names names) const {
  return !words_.empty() &&
         std::ranges::all_of(words_, [&](const auto& word) { return is_among(word, names); });
}

bool Words::say_average() const {
  return any_of({"ema", "emas", "swa", "average", "averaged", "averaging", "shadow"}) ||
         (any_of({"avg"}) && any_of({"model", "net", "params", "weights", "dict"}));
}

bool has_layers(const Node& node) {
  return node.is(Kind::map) && std::ranges::any_of(node.map(), is_layer);
}

bool holds_layers(const Node& node) { return has_layers(node) || any_edge(node, holds_layers); }

std::optional<Role> role_by_structure(const Node& node) {
  if (field(node, "param_groups") || is_burn_optimizer(node)) return Role::optimizer;
  if (field(node, "n_averaged") || field(node, "shadow_params")) return Role::average;
  if (field(node, "last_epoch") && field(node, "_last_lr")) return Role::scheduler;
  if (node.is(Kind::tuple) && node.find(0) && node[0] == Node("MT19937")) return Role::rng;
  if (field(node, "_growth_tracker")) return Role::scaler;
  if (field(node, "_parameters") && field(node, "_modules")) return Role::model;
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

}  // namespace ckpt::examine
