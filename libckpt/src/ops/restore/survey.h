// The state of all parts at one moment, and what they say about one another.
#pragma once

#include <ckpt/restore.h>

#include <string>
#include <unordered_set>
#include <vector>

#include "ops/restore/identity.h"

namespace ckpt::restore {

struct Parameter {
  Node tensor;
  // All that it may be stored under; a save uses the first. Empty if its optimizer has no names.
  std::vector<std::string> names{};
  // Whether a part of Form::weights holds it.
  bool in_model = false;
};

struct LivePart {
  Part part;
  Stateful::Form form;
  Node state;
  std::vector<Parameter> parameters{};
};

struct Survey {
  explicit Survey(const std::vector<Part>& all);

  // Where the contents of a tensor are just now.
  Node holder_of(const Node& tensor) const;

  std::vector<LivePart> parts;
  // Every name that an optimizer could have for a tensor of the models.
  std::unordered_set<std::string> model_names;

 private:
  void name_parameters();

  ByTensor<Node> holders_;
};

// The keys, if all of them are text.
std::optional<std::vector<std::string>> text_keys(const Map& map);

// "param_names" of all groups in turn, if each group has one for each of its parameters.
std::optional<std::vector<std::string>> stated_names(const Node& optimizer);

}  // namespace ckpt::restore
