#include <ckpt/anatomy.h>

#include <algorithm>
#include <cmath>

#include "core/bytes.h"
#include "formats/burn/vocabulary.h"
#include "ops/examine/nodes.h"
#include "ops/examine/sections.h"

namespace ckpt {
namespace {

using examine::field;

// A scalar that is a view of more than this is not worth checking its storage for.
constexpr std::uint64_t kLargestScalarStorage = 4096;

std::optional<Node> number_in(const Node& node) {
  if (node.is(Kind::integer) || node.is(Kind::real)) return node;
  if (!node.is(Kind::tensor)) return std::nullopt;
  const auto& [dtype, shape, source, attributes] = node.tensor();
  if (!source || node.tensor().element_count() != 1 || !source->rereadable() ||
      source->stored_size() > kLargestScalarStorage) {
    return std::nullopt;
  }
  const std::string bytes = source->read_all();
  source->check();
  switch (dtype) {
    case DType::int32: return load<std::int32_t>(bytes.data());
    case DType::int64: return load<std::int64_t>(bytes.data());
    case DType::float32: return double{load<float>(bytes.data())};
    case DType::float64: return load<double>(bytes.data());
    default: return std::nullopt;
  }
}

// Looks in the root first. An optimizer's or a scheduler's own counters do not count.
std::optional<Node> find_counter(const std::vector<Section>& sections,
                                 std::initializer_list<const char*> keys) {
  for (const Section& section : sections) {
    const bool may_count = section.role == Role::progress || section.role == Role::other ||
                           (section.path.empty() && section.role == Role::model);
    if (!may_count) continue;
    for (const char* key : keys) {
      const Node* value = field(section.node, key);
      std::optional<Node> number = value ? number_in(*value) : std::nullopt;
      if (number && std::abs(number->as_real()) < 0x1p63) return number;
    }
  }
  return std::nullopt;
}

std::string framework_of(const Checkpoint& checkpoint) {
  const auto versioned = [](const std::string& name, const Node* version) {
    return version && version->is(Kind::text) ? name + ' ' + version->as_text() : name;
  };
  if (const Node* version = field(checkpoint.root, "pytorch-lightning_version")) {
    return versioned("Lightning", version);
  }
  if (const Node* envelope = checkpoint.metadata.find(formats::burn::kBurnKey)) {
    return versioned("Burn", envelope->find("version"));
  }
  if (checkpoint.format == Format::trainer || field(checkpoint.root, "trainer_state")) {
    return "Hugging Face Trainer";
  }
  return {};
}

}  // namespace

std::string_view name(Role role) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"model", "average", "optimizer", "scheduler", "scaler",
                                       "rng", "callback", "hyperparameters", "progress", "other"});
  return kNames[static_cast<std::size_t>(role)];
}

Anatomy::Anatomy(const Checkpoint& checkpoint)
    : sections_(examine::find_sections(checkpoint)), framework_(framework_of(checkpoint)) {
  for (std::size_t i = 0; i < sections_.size(); ++i) {
    positions_.emplace(join_path(sections_[i].path, sections_[i].key_prefix), i);
  }
  const Node* recorded = checkpoint.metadata.find("step");
  const std::optional<Node> step =
      recorded && recorded->is(Kind::integer)
          ? *recorded
          : find_counter(sections_, {"global_step", "global_steps", "step", "steps", "train_step",
                                     "iteration", "iter", "iter_num", "num_updates"});
  if (step) {
    step_ = step->is(Kind::integer) ? step->as_integer() : std::llround(step->as_real());
  }
  if (const auto epoch = find_counter(sections_, {"epoch", "current_epoch"})) {
    epoch_ = epoch->as_real();
  }
}

const Section& Anatomy::section_of(std::string_view path) const {
  while (sections_.size() > 1 && !path.empty()) {
    const std::size_t last_key = path.rfind('/') + 1;
    auto found = positions_.find(path);
    const std::size_t dot = path.find('.', last_key);
    if (found == positions_.end() && dot != path.npos) {
      found = positions_.find(path.substr(0, dot + 1));
    }
    if (found != positions_.end()) return sections_[found->second];
    path = path.substr(0, last_key == 0 ? 0 : last_key - 1);
  }
  return sections_.front();
}

const Section* Anatomy::first_with_tensors(Role role) const {
  const auto found = std::ranges::find_if(sections_, [&](const Section& section) {
    return section.role == role && examine::holds_tensors(section.node);
  });
  return found == sections_.end() ? nullptr : &*found;
}

bool Anatomy::has(Role role) const {
  return std::ranges::find(sections_, role, &Section::role) != sections_.end();
}

bool Anatomy::can_resume() const {
  return has(Role::optimizer) && (raw_weights() || averaged_weights());
}

}  // namespace ckpt
