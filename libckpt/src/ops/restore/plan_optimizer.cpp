// Pairs the state of an optimizer in PyTorch's indexed layout with a live optimizer.
#include <ckpt/walk.h>

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/text.h"
#include "ops/restore/plan.h"

namespace ckpt::restore {
namespace {

// State that PyTorch's optimizers keep in the shape of its parameter.
constexpr auto kElementwise = std::to_array<std::string_view>(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg",
     "grad_avg", "acc_delta", "sum", "ax", "prev", "step_size"});
// Options that tell one algorithm from another. Most others come and go with PyTorch's versions.
constexpr auto kDefining =
    std::to_array<std::string_view>({"betas", "momentum", "dampening", "alpha", "lr_decay", "rho",
                                     "etas", "lambd", "history_size"});

// A parameter as the groups list it.
struct Listed {
  Node id;
  std::size_t group;
};

std::vector<Listed> list_parameters(const Node& optimizer) {
  std::vector<Listed> listed;
  const std::vector<Node>& groups = optimizer["param_groups"].items();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const Node& id : groups[group]["params"].items()) listed.push_back({id, group});
  }
  return listed;
}

bool is_option(const Node& key) { return key != Node("params") && key != Node("param_names"); }

bool same_options(const Node& group, const Node& other) {
  return std::ranges::all_of(group.map(), [&](const Map::Entry& entry) {
    const Node* value = other.find(entry.key);
    return !is_option(entry.key) || (value && repr(*value) == repr(entry.value));
  });
}

class OptimizerPlanner {
 public:
  OptimizerPlanner(Plan& plan, const LivePart& part, const Node& stored)
      : plan_(plan),
        part_(part),
        stored_(stored),
        ours_(list_parameters(part.state)),
        theirs_(list_parameters(stored)),
        stored_of_(ours_.size()) {}

  Node run() {
    const auto names = stated_names(stored_);
    const bool named = !ours_.empty() && !part_.parameters[0].names.empty();
    if (named && names) {
      pair_by_name(*names);
    } else {
      pair_by_position(named ? "the checkpoint" : "the target");
    }
    Map merged;
    for (const auto& [key, value] : stored_.map()) {
      if (key == Node("state")) {
        merged.set(key, merge_states());
      } else if (key == Node("param_groups")) {
        merged.set(key, merge_groups());
      } else {
        merged.set(key, plan_.adopt(value, path_of(repr(key))));
      }
    }
    return merged;
  }

 private:
  std::string path_of(std::string_view step) const { return join_path(part_.part.name, step); }

  void note(std::string_view text) {
    const std::string& name = part_.part.name;
    plan_.report.notes.push_back(fmt::format("{}: {}", name.empty() ? "optimizer" : name, text));
  }

  void pair_by_position(std::string_view nameless) {
    if (!std::ranges::equal(ours_, theirs_, {}, &Listed::group, &Listed::group)) {
      fail(ErrorKind::mismatch,
           "{} has no parameter names, and the groups differ: {} parameters in {} groups are "
           "stored, and the target has {} in {}",
           nameless, theirs_.size(), stored_["param_groups"].items().size(), ours_.size(),
           part_.state["param_groups"].items().size());
    }
    for (std::size_t i = 0; i < ours_.size(); ++i) stored_of_[i] = i;
    note(
        fmt::format("{} has no parameter names, so state is matched by position, which assumes "
                    "that the parameters are in the same order",
                    nameless));
  }

  void pair_by_name(const std::vector<std::string>& stored_names) {
    std::vector<std::string> names;
    std::vector<const void*> owners;
    for (const Parameter& parameter : part_.parameters) {
      names.insert(names.end(), parameter.names.begin(), parameter.names.end());
      owners.resize(names.size(), &parameter);
    }
    const KeyMatch match =
        match_keys(names, stored_names, {plan_.by_suffix, plan_.options.rename}, owners);
    Plan::require_clear(match);
    if (match.unexpected.size() == stored_names.size()) {
      fail(ErrorKind::mismatch, "no stored parameter name matches: they are {}{}",
           some_of(stored_names), prefix_remedy(names, stored_names));
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto* owner = static_cast<const Parameter*>(owners[i]);
      std::optional<std::size_t>& stored = stored_of_[owner - part_.parameters.data()];
      if (!stored) stored = match.stored_of[i];
    }
    note_unpaired(unwrapped(stored_names), match.unexpected);
  }

  // A parameter that the model has, and only one of the optimizers, was frozen or thawed.
  void note_unpaired(const std::vector<std::string>& stored_names,
                     const std::vector<std::size_t>& unexpected) {
    std::vector<std::string> frozen, thawed;
    for (const std::size_t stored : unexpected) {
      const std::string& name = stored_names[stored];
      if (plan_.survey.model_names.contains(name)) {
        frozen.push_back(name);
      } else {
        plan_.report.unexpected.push_back(path_of(escape_key(name)));
      }
    }
    for (std::size_t i = 0; i < ours_.size(); ++i) {
      if (stored_of_[i]) continue;
      const Parameter& parameter = part_.parameters[i];
      if (parameter.in_model) {
        thawed.push_back(parameter.names[0]);
      } else {
        plan_.lacks({}, path_of(escape_key(parameter.names[0])));
      }
    }
    if (!frozen.empty())
      note("the state of parameters that it no longer has is left out: " + some_of(frozen));
    if (!thawed.empty())
      note("parameters that are new to it start without state: " + some_of(thawed));
    exact_shapes_known_ = plan_.options.strict;
  }

  Node merge_states() {
    Map states;
    for (std::size_t i = 0; i < ours_.size(); ++i) {
      const Node* stored =
          stored_of_[i] ? stored_["state"].find(theirs_[*stored_of_[i]].id) : nullptr;
      if (!stored) continue;
      const std::string path = path_of("state/" + repr(ours_[i].id));
      if (fits(*stored, part_.parameters[i], path)) {
        states.set(ours_[i].id, merge_state(*stored, i, path));
      }
    }
    return states;
  }

  // Other optimizers keep low-rank state under these keys, so a model that fits is evidence enough.
  bool fits(const Node& state, const Parameter& parameter, const std::string& path) {
    if (exact_shapes_known_ && parameter.in_model) return true;
    const Shape& shape = parameter.tensor.tensor().shape;
    for (const std::string_view key : kElementwise) {
      const Node* stored = state.find(key);
      if (!stored || !stored->is(Kind::tensor) || stored->tensor().shape == shape) continue;
      plan_.misshaped(shape, stored->tensor().shape, join_path(path, key));
      return false;
    }
    return true;
  }

  Node merge_state(const Node& stored, std::size_t parameter, const std::string& path) {
    if (!stored.is(Kind::map)) return plan_.adopt(stored, path, parameter);
    const Node* present = part_.state["state"].find(ours_[parameter].id);
    Map state;
    for (const auto& [key, value] : stored.map()) {
      const std::string value_path =
          join_path(path, key.is(Kind::text) ? key.as_text() : repr(key));
      const Node* live = present ? present->find(key) : nullptr;
      if (key == Node("step")) {
        // PyTorch counts steps on the host.
        state.set(key, plan_.adopt(value, value_path));
      } else if (live && can_hold(*live, value, part_.parameters[parameter].tensor)) {
        plan_.fill(*live, value, value_path);
        state.set(key, *live);
      } else {
        state.set(key, plan_.adopt(value, value_path, parameter));
      }
    }
    return state;
  }

  // Scalars are cheap to replace, and LBFGS shares them between its fields.
  static bool can_hold(const Node& live, const Node& stored, const Node& parameter) {
    return live_of(live) && live_of(parameter) && stored.is(Kind::tensor) &&
           !live.tensor().shape.empty() && live.tensor().shape == stored.tensor().shape &&
           live.tensor().dtype == stored.tensor().dtype &&
           live_of(live)->place().device == live_of(parameter)->place().device;
  }

  // Options follow the parameters, so groups may be reordered too.
  Node merge_groups() {
    const std::vector<Node>& live = part_.state["param_groups"].items();
    const std::vector<Node>& stored = stored_["param_groups"].items();
    std::vector<const Node*> origins(live.size());
    for (std::size_t i = 0; i < ours_.size(); ++i) {
      if (!stored_of_[i]) continue;
      const Node& origin = stored[theirs_[*stored_of_[i]].group];
      const Node*& first = origins[ours_[i].group];
      if (!first) first = &origin;
      if (first != &origin && !same_options(*first, origin)) {
        fail(ErrorKind::mismatch,
             "the parameters of group {} were stored in groups with different options; group them "
             "as they were",
             ours_[i].group);
      }
    }
    std::vector<Node> groups;
    for (std::size_t i = 0; i < live.size(); ++i) {
      const bool both_empty = i < stored.size() && live[i]["params"].items().empty() &&
                              stored[i]["params"].items().empty();
      const Node* origin = both_empty ? &stored[i] : origins[i];
      groups.push_back(origin ? merge_group(live[i], *origin, i) : live[i]);
    }
    return Node::list(std::move(groups));
  }

  Node merge_group(const Node& live, const Node& stored, std::size_t position) {
    for (const std::string_view key : kDefining) {
      if (!live.find(key) || stored.find(key)) continue;
      fail(ErrorKind::mismatch, "was saved by another kind of optimizer, one without '{}'", key);
    }
    Map group = live.map();
    const std::string path = path_of(fmt::format("param_groups/{}", position));
    for (const auto& [key, value] : stored.map()) {
      if (is_option(key)) group.set(key, plan_.adopt(value, path));
    }
    return group;
  }

  Plan& plan_;
  const LivePart& part_;
  const Node& stored_;
  std::vector<Listed> ours_, theirs_;
  std::vector<std::optional<std::size_t>> stored_of_;
  // Parameters are paired by name with a model that is checked strictly.
  bool exact_shapes_known_ = false;
};

}  // namespace

Node plan_optimizer(Plan& plan, const LivePart& part, const Node& stored) {
  if (!stored.find("state") || !stored.find("param_groups")) {
    fail(ErrorKind::mismatch, "is not an optimizer's state, which has 'state' and 'param_groups'");
  }
  return OptimizerPlanner(plan, part, stored).run();
}

}  // namespace ckpt::restore
