// What a tensor's path suggests about its part in prediction. A wrong guess costs bytes, never
// correctness.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ckpt::container {

// A tensor is predicted only from tensors that stand before it, or level with it.
enum class Standing : std::uint8_t {
  model,
  named_model,  // As in "best_model" or "generator_state_dict".
  unknown,
  master,
  average,
  moment,
};

Standing standing_of(std::string_view path);

// A path up to its first key that is no mere wrapper, such as "checkpoint". It never has the
// tensor's own key, and so may be empty.
std::string_view section_of(std::string_view path);

// False where that would make loading the model alone read something outside it.
bool may_depend(std::string_view path, std::string_view reference_path);

// What is left of a tensor's key whatever wraps it: its layer numbers and last two words.
std::string parameter_name(std::string_view path);

}  // namespace ckpt::container
