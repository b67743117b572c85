#include "ops/examine/parameters.h"

#include <ckpt/match.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "formats/burn/vocabulary.h"
#include "ops/examine/nodes.h"

namespace ckpt::examine {
namespace {

constexpr auto kBuffers =
    std::to_array<std::string_view>({"masked_bias", "mask", "tril", "pe", "inv_freq", "cos_cached",
                                     "sin_cached", "weight_u", "_u", "_v"});

struct Weight {
  std::string key;
  Shape shape;
  bool trained;  // A parameter, and the first of its ties.
};
using Weights = std::vector<Weight>;

// A parameter as a PyTorch optimizer lists it.
struct Member {
  std::size_t group = 0;
  std::string name{};
  Slot* slot = nullptr;  // Null if it has no state yet.
  std::optional<Shape> shape{};
};

void add_weights(const Section& model, bool qualified, Weights& out) {
  std::unordered_set<const Source*> seen;
  for (const NamedTensor& named : tensors(model.weights)) {
    const Tensor& tensor = named.tensor();
    const bool trained =
        is_parameter(model, named.path, tensor) && seen.insert(tensor.source.get()).second;
    out.push_back({join_path(qualified ? model.path : "", named.path), tensor.shape, trained});
  }
}

// Only some kinds of state are shaped like their parameter; Adafactor's, for one, is not.
std::optional<Shape> parameter_shape(const Node& state) {
  for (const char* key : {"exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum", "ax"}) {
    const Node* value = field(state, key);
    if (value && value->is(Kind::tensor)) return value->tensor().shape;
  }
  return std::nullopt;
}

const std::vector<Node>& items_of(const Node* list) {
  static const std::vector<Node> none;
  return list && list->has_items() ? list->items() : none;
}

std::vector<Member> list_members(const Section& optimizer, Slots& slots) {
  const Node* state = field(optimizer.node, "state");
  if (!state || !state->is(Kind::map)) return {};
  std::vector<Member> members;
  Map positions;
  const std::vector<Node>& groups = items_of(field(optimizer.node, "param_groups"));
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::vector<Node>& keys = items_of(field(groups[group], "params"));
    const std::vector<Node>& names = items_of(field(groups[group], "param_names"));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!keys[i].is_scalar()) return {};
      const Node& name = i < names.size() ? names[i] : keys[i];
      positions.set(keys[i], members.size());
      members.push_back({group, name.is(Kind::text) ? name.as_text() : ""});
    }
  }
  if (members.empty()) return {};
  const std::vector<Child> named = children(*state);
  auto child = named.begin();
  for (const auto& [key, value] : state->map()) {
    Slot& slot = slots[join_path(join_path(optimizer.path, "state"), (child++)->name)];
    const Node* position = positions.find(key);
    if (!position) {
      slot.misfit = "no parameter group lists it";
      continue;
    }
    Member& member = members[position->as_unsigned()];
    member.slot = &slot;
    member.shape = parameter_shape(value);
    slot.parameter = member.name;
  }
  return members;
}

// Names may be relative to a submodule, so one that the model lacks is judged by its shape alone.
void check_named(const std::vector<Member>& members, const Weights& weights) {
  std::vector<std::string> names, keys;
  for (const Member& member : members) names.push_back(member.name);
  for (const Weight& weight : weights) keys.push_back(weight.key);
  const KeyMatch match = match_keys(names, keys);
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (!members[i].shape || !match.stored_of[i]) continue;
    const Weight& weight = weights[*match.stored_of[i]];
    if (weight.shape == members[i].shape) continue;
    members[i].slot->misfit =
        fmt::format("it is [{}], but {} is [{}]", fmt::join(*members[i].shape, ", "), weight.key,
                    fmt::join(weight.shape, ", "));
  }
}

std::map<Shape, std::vector<const Member*>> by_shape(const std::vector<Member>& members) {
  std::map<Shape, std::vector<const Member*>> alike;
  for (const Member& member : members) {
    if (member.shape) alike[*member.shape].push_back(&member);
  }
  return alike;
}

// The members that are left over when each takes a weight of its shape.
std::vector<const Member*> surplus(const std::vector<Member>& members, const Weights& weights) {
  std::map<Shape, std::size_t> free;
  for (const Weight& weight : weights) ++free[weight.shape];
  std::vector<const Member*> left;
  for (const Member& member : members) {
    if (!member.shape) continue;
    std::size_t& count = free[*member.shape];
    if (count == 0) left.push_back(&member);
    if (count > 0) --count;
  }
  return left;
}

// The usual optimizer has one group of all the parameters, frozen ones included.
bool name_by_position(const std::vector<Member>& members, Weights weights) {
  std::erase_if(weights, [](const Weight& weight) { return !weight.trained; });
  const auto fits = [](const Member& member, const Weight& weight) {
    return member.group == 0 && (!member.shape || member.shape == weight.shape);
  };
  if (!std::ranges::equal(members, weights, fits)) return false;
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (members[i].shape) members[i].slot->parameter = weights[i].key;
  }
  return true;
}

// Within a group, parameters customarily keep the model's order. That settles a shape if one group
// has all of it. A shape that occurs once needs no such assumption.
void name_by_order(const std::vector<Member>& members, const Weights& weights) {
  std::map<Shape, std::vector<const Weight*>> candidates;
  for (const Weight& weight : weights) {
    if (weight.trained) candidates[weight.shape].push_back(&weight);
  }
  std::map<const Member*, const Weight*> pairs;
  for (const auto& [shape, alike] : by_shape(members)) {
    const std::vector<const Weight*>& fitting = candidates[shape];
    if (alike.size() != fitting.size() || alike.front()->group != alike.back()->group) continue;
    for (std::size_t i = 0; i < alike.size(); ++i) pairs[alike[i]] = fitting[i];
  }
  const auto is_reversal = [](const auto& left, const auto& right) {
    return left.first->group == right.first->group && left.second > right.second;
  };
  const bool in_order = std::ranges::adjacent_find(pairs, is_reversal) == pairs.end();
  for (const auto& [member, weight] : pairs) {
    if (in_order || candidates[weight->shape].size() == 1) member->slot->parameter = weight->key;
  }
}

void match_torch(const Section& optimizer, const std::vector<Weights>& models, const Weights& all,
                 Slots& slots) {
  const std::vector<Member> members = list_members(optimizer, slots);
  if (members.empty() || all.empty()) return;
  for (const Member* member : surplus(members, all)) {
    member->slot->misfit =
        fmt::format("no weight of shape [{}] is left for it", fmt::join(*member->shape, ", "));
  }
  if (!members.front().name.empty()) {
    check_named(members, all);
    return;
  }
  // Of several models, as in a GAN, the optimizer's is the only one that has room for it.
  const auto has_room = [&](const Weights& model) { return surplus(members, model).empty(); };
  const bool one_fits = std::ranges::count_if(models, has_room) == 1;
  const Weights& weights = one_fits ? *std::ranges::find_if(models, has_room) : all;
  if (!name_by_position(members, weights)) name_by_order(members, weights);
}

void match_burn(const Section& optimizer, const Node& model, Slots& slots) {
  std::unordered_map<std::string, std::string> paths;
  for (const NamedTensor& named : tensors(model)) {
    const Node* id = formats::burn::parameter_id(named.tensor());
    if (id) paths.emplace(id->as_text(), named.path);
  }
  for (const Child& child : children(optimizer.node)) {
    const auto found = paths.find(child.name);
    slots[child.name] = found == paths.end() ? Slot{"", "the model has no parameter with this id"}
                                             : Slot{found->second, ""};
  }
}

}  // namespace

std::string_view last_word(std::string_view path) {
  return path.substr(path.find_last_of("./") + 1);
}

bool is_parameter(const Section& section, std::string_view path, const Tensor& tensor) {
  if (tensor.attributes.find("parameter")) return true;
  const bool is_module =
      section.weights.is(Kind::map) && field(section.weights.map().type, "_parameters");
  if (is_module) return false;
  const std::string_view word = last_word(path);
  const DTypeClass type_class = info(component(tensor.dtype)).type_class;
  if (type_class != DTypeClass::real && type_class != DTypeClass::quantized)
    return word == "weight";
  const bool is_causal_mask = tensor.shape.size() == 4 && path.ends_with("attn.bias");
  // Under weight norm it is a parameter, shaped like the weight. Spectral norm's is a vector.
  const bool is_singular_vector = word == "weight_v" && tensor.shape.size() == 1;
  return !is_causal_mask && !is_singular_vector && !word.starts_with("running_") &&
         !word.ends_with("_mask") && std::ranges::count(kBuffers, word) == 0 &&
         path.find("_buffers/") == path.npos && path.find("/~attributes/") == path.npos;
}

Slots match_optimizer_state(const Anatomy& anatomy, const Node& burn_model) {
  Slots slots;
  if (!anatomy.has(Role::optimizer)) return slots;
  const std::vector<Section>& sections = anatomy.sections();
  if (!burn_model.is(Kind::null)) {
    match_burn(sections.front(), burn_model, slots);
    return slots;
  }
  const bool several = std::ranges::count(sections, Role::model, &Section::role) > 1;
  std::vector<Weights> models;
  Weights all;
  for (const Section& section : sections) {
    if (section.role != Role::model) continue;
    add_weights(section, several, models.emplace_back());
    all.insert(all.end(), models.back().begin(), models.back().end());
  }
  for (const Section& section : sections) {
    if (section.role == Role::optimizer) match_torch(section, models, all, slots);
  }
  return slots;
}

}  // namespace ckpt::examine
