// Which weights are trained, and which of them each piece of optimizer state belongs to.
#pragma once

#include <ckpt/anatomy.h>

#include <map>
#include <string>
#include <string_view>

namespace ckpt::examine {

// "weight" of "model/fc.weight".
std::string_view last_word(std::string_view path);

// A pickled module says which tensors are buffers. A state dict does not, so there this goes by
// dtype and customary names.
bool is_parameter(const Section& section, std::string_view path, const Tensor& tensor);

// The state that an optimizer keeps for one parameter.
struct Slot {
  std::string parameter;  // Empty if unknown.
  std::string misfit;     // If it fits no parameter: why not.
};
using Slots = std::map<std::string, Slot, std::less<>>;

// By path, as "optimizer/state/0". `burn_model` is null or the model of a Burn optimizer's record.
Slots match_optimizer_state(const Anatomy& anatomy, const Node& burn_model);

}  // namespace ckpt::examine
