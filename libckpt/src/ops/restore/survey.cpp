#include "ops/restore/survey.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <set>

#include "core/fail.h"

namespace ckpt {
namespace restore {
namespace {

using Form = Stateful::Form;

struct Mention {
  const LivePart* part;
  std::string key;
};
using Mentions = ByTensor<std::vector<Mention>>;

std::string dotted(std::string path) {
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string full_name(const Mention& mention) {
  return dotted(join_path(mention.part->part.name, mention.key));
}

void add_mentions(const LivePart& part, Mentions& mentions) {
  const std::vector<NamedTensor> all = tensors(part.state);
  std::vector<std::string> keys;
  keys.reserve(all.size());
  for (const NamedTensor& tensor : all) keys.push_back(dotted(tensor.path));
  keys = unwrapped(keys);
  for (std::size_t i = 0; i < all.size(); ++i) {
    mentions[all[i].node].push_back({&part, std::move(keys[i])});
  }
}

// An optimizer of one model stores that model's keys; one of several puts the part's name first.
// Either spelling is accepted, so that freezing a whole model does not rename the others' state.
void deduce_names(std::vector<Parameter>& parameters, const Mentions& mentions) {
  std::set<const LivePart*> owners;
  bool any_named = false;
  for (const Parameter& parameter : parameters) {
    const auto found = mentions.find(parameter.tensor);
    any_named = any_named || found != mentions.end();
    if (parameter.in_model) owners.insert(found->second.front().part);
  }
  if (!any_named) return;
  std::size_t unnamed = 0;
  for (Parameter& parameter : parameters) {
    const auto found = mentions.find(parameter.tensor);
    if (found == mentions.end()) {
      parameter.names.push_back(fmt::format("unnamed.{}", unnamed++));
      continue;
    }
    for (const Mention& mention : found->second) {
      parameter.names.push_back(full_name(mention));
      if (mention.part->form != Form::weights) continue;
      parameter.names.insert(parameter.names.end() - (owners.size() == 1 ? 1 : 0), mention.key);
    }
  }
}

// `optimizer` is a copy of the part's state.
void write_names(const std::vector<Parameter>& parameters, const Node& optimizer) {
  if (parameters.empty() || parameters[0].names.empty() || stated_names(optimizer)) return;
  std::size_t next = 0;
  for (Node group : optimizer["param_groups"].items()) {
    std::vector<Node> names(group["params"].items().size());
    for (Node& name : names) name = parameters[next++].names[0];
    group.map().set("param_names", Node::list(std::move(names)));
  }
}

LivePart survey_part(const Part& part) {
  if (!part.state) fail(ErrorKind::mismatch, "the part is null");
  LivePart live{part, part.state->form(), part.state->state_dict()};
  if (live.form != Form::optimizer) return live;
  for (Node& tensor : part.state->parameters()) live.parameters.push_back({std::move(tensor)});
  std::size_t listed = 0;
  for (const Node& group : live.state["param_groups"].items()) {
    listed += group["params"].items().size();
  }
  if (listed != live.parameters.size()) {
    fail(ErrorKind::mismatch, "the optimizer's groups list {} parameters, but it has {}", listed,
         live.parameters.size());
  }
  return live;
}

}  // namespace

Survey::Survey(const std::vector<Part>& all) {
  parts.reserve(all.size());
  for (const Part& part : all) {
    parts.push_back(naming_path(part.name, [&] { return survey_part(part); }));
    for (const auto& [original, holder] : part.state->stand_ins()) {
      holders_.emplace(original, holder);
    }
  }
  if (std::ranges::find(parts, Form::optimizer, &LivePart::form) != parts.end()) name_parameters();
}

Node Survey::holder_of(const Node& tensor) const {
  if (holders_.empty()) return tensor;
  const auto found = holders_.find(tensor);
  return found == holders_.end() ? tensor : found->second;
}

void Survey::name_parameters() {
  Mentions mentions;
  for (const Form form : {Form::weights, Form::tensors}) {
    for (const LivePart& part : parts) {
      if (part.form == form) add_mentions(part, mentions);
    }
  }
  for (const auto& [tensor, all] : mentions) {
    for (const Mention& mention : all) model_names.insert({mention.key, full_name(mention)});
  }
  for (LivePart& part : parts) {
    if (part.form != Form::optimizer) continue;
    for (Parameter& parameter : part.parameters) {
      const auto found = mentions.find(parameter.tensor);
      parameter.in_model = found != mentions.end() && found->second[0].part->form == Form::weights;
    }
    if (const auto stated = stated_names(part.state)) {
      std::vector<std::string> names = unwrapped(*stated);
      for (std::size_t i = 0; i < names.size(); ++i) part.parameters[i].names = {names[i]};
    } else {
      deduce_names(part.parameters, mentions);
    }
  }
}

std::optional<std::vector<std::string>> text_keys(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) {
    if (!key.is(Kind::text)) return std::nullopt;
    keys.push_back(key.as_text());
  }
  return keys;
}

std::optional<std::vector<std::string>> stated_names(const Node& optimizer) {
  std::vector<std::string> all;
  for (const Node& group : optimizer["param_groups"].items()) {
    // torch.distributed.checkpoint lists the names in place of the numbers.
    const Node* names = group.find("param_names");
    const std::vector<Node>& listed = (names ? *names : group["params"]).items();
    if (listed.size() != group["params"].items().size()) return std::nullopt;
    for (const Node& name : listed) {
      if (!name.is(Kind::text)) return std::nullopt;
      all.push_back(name.as_text());
    }
  }
  return all;
}

}  // namespace restore

Node state_of(const std::vector<Part>& parts) {
  const restore::Survey survey(parts);
  restore::Ties ties;
  const auto tie = [&](const Node& tensor) { return ties.tie(tensor, survey.holder_of(tensor)); };
  Map states;
  for (const restore::LivePart& live : survey.parts) {
    const Node copy = replace_tensors(live.state, tie);
    restore::write_names(live.parameters, copy);
    states.set(live.part.name, copy);
  }
  return states;
}

}  // namespace ckpt
