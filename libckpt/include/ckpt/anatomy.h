// Which part of a checkpoint is what. Roles are recognised from names and structure, in our own,
// Lightning's, the Hugging Face Trainer's, Burn's and hand-made checkpoints.
#pragma once

#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace CKPT_PUBLIC ckpt {

enum class Role : std::uint8_t {
  model,    // The weights that the optimizer updates.
  average,  // An EMA or another average of them.
  optimizer,
  scheduler,
  scaler,
  rng,
  callback,
  hyperparameters,
  progress,  // Loop counters, data position, logs.
  other,
};

std::string_view name(Role role);

struct Section {
  Role role = Role::other;
  std::string path{};
  // If not empty, the section is only the keys under `path` that start with this, as "model_ema."
  // in a flat state dict, and `node` is a new map of those entries without it.
  std::string key_prefix{};
  Node node{};

  // Where the tensors of a model or an average are: `path` and `node`, or beneath them if the
  // section is like {"decay": 0.999, "shadow": {...}}.
  std::string weights_path{};
  Node weights{};

  bool holds_weights() const { return role == Role::model || role == Role::average; }
};

class Anatomy {
 public:
  // Reads no tensor data, except a step or an epoch that is stored as a scalar tensor.
  explicit Anatomy(const Checkpoint& checkpoint);

  // The first is the root. Sections may nest; a parent comes before its children.
  const std::vector<Section>& sections() const { return sections_; }
  // The innermost section that holds `path`.
  const Section& section_of(std::string_view path) const;

  // The first section of that role that holds tensors, or null.
  const Section* raw_weights() const { return first_with_tensors(Role::model); }
  const Section* averaged_weights() const { return first_with_tensors(Role::average); }
  bool has(Role role) const;
  // Whether it holds both weights and an optimizer's state.
  bool can_resume() const;

  // "Lightning 2.6.6", "Burn 0.21.0", "Hugging Face Trainer"; empty if the file does not tell.
  const std::string& framework() const { return framework_; }
  std::optional<std::int64_t> step() const { return step_; }
  std::optional<double> epoch() const { return epoch_; }

 private:
  const Section* first_with_tensors(Role role) const;

  std::vector<Section> sections_;
  // By path, followed by '/' and the key prefix if there is one.
  std::map<std::string, std::size_t, std::less<>> positions_;
  std::string framework_;
  std::optional<std::int64_t> step_;
  std::optional<double> epoch_;
};

}  // namespace CKPT_PUBLIC ckpt
