// The Hugging Face Trainer: "checkpoint-STEP/", in which trainer_state.json is written last.
#include <algorithm>
#include <cmath>

#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

constexpr std::string_view kState = "trainer_state.json";
constexpr std::string_view kArguments = "training_args.bin";
constexpr std::string_view kStaging = "tmp-checkpoint-{step}";

bool has_weights(const Item& item) {
  return item.has_child("*model*") || item.has_child("global_step*");
}

std::optional<Claim> claim(const Item& item) {
  std::optional<Counters> step = match_name("checkpoint-{step}", item.name);
  const bool staged = !step;
  if (staged) step = match_name(kStaging, item.name);
  if (!step || !item.is_directory()) return std::nullopt;
  Claim claim{.series = "checkpoint-*", .order = *step};
  if (!has_weights(item)) claim.unfinished = "it has no weights";
  if (!item.has_child(kState)) claim.unfinished = "it has no trainer_state.json";
  if (staged) claim.unfinished = "it was never renamed into place";
  return claim;
}

std::vector<Node> history_of(const Node& state) {
  const Node history = field(state, "log_history");
  return history.has_items() ? history.items() : std::vector<Node>();
}

Metrics metrics_at(const Node& state, std::int64_t step) {
  Metrics metrics;
  for (const Node& line : history_of(state)) {
    if (field(line, "step") != step) continue;
    for (const auto& [metric, value] : metrics_in(line)) metrics[metric] = value;
  }
  metrics.erase("step");
  metrics.erase("epoch");
  return metrics;
}

std::optional<Goal> goal_in_arguments(const io::Path& path) {
  try {
    const Node arguments = open(path).root;
    const Node settings = arguments.is(Kind::object) ? arguments.object().state : arguments;
    const std::string metric = text_in(field(settings, "metric_for_best_model"));
    if (metric.empty()) return std::nullopt;
    return Goal{metric.starts_with("eval_") ? metric : "eval_" + metric,
                field(settings, "greater_is_better") == true ? Mode::max : Mode::min};
  } catch (const Error&) {
    return std::nullopt;  // The history may still tell.
  }
}

// The state has the best value but not its name: it is the metric whose extreme that value is.
std::optional<Goal> goal_in_history(const Node& state) {
  const Node best = field(state, "best_metric");
  if (!is_number(best)) return std::nullopt;
  std::map<std::string, std::pair<double, double>> ranges;
  for (const Node& line : history_of(state)) {
    for (const auto& [metric, value] : metrics_in(line)) {
      if (!metric.starts_with("eval_") || std::isnan(value)) continue;
      auto& [lowest, highest] = ranges.try_emplace(metric, value, value).first->second;
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
    }
  }
  for (const auto& [metric, range] : ranges) {
    if (range.first == best.as_real()) return Goal{metric, Mode::min};
    if (range.second == best.as_real()) return Goal{metric, Mode::max};
  }
  return std::nullopt;
}

// Null if it is unusable, which the entry then says.
Node read_state(const io::Path& directory, RunEntry& entry) {
  if (!entry.usable()) return {};
  try {
    return read_json(directory / kState);
  } catch (const Error& error) {
    entry.condition = condition_after(error);
    entry.problem = std::string(kState) + ": " + error.cause();
    return {};
  }
}

// Takes the best from the state of `witness`.
void note_best(const Folder& folder, RunEntry& witness, Series& series) {
  const io::Path directory = folder.path / base_name(witness.name);
  const Node state = read_state(directory, witness);
  const std::string best = base_name(text_in(field(state, "best_model_checkpoint")));
  bool found = false;
  for (RunEntry& entry : series.entries) {
    if (base_name(entry.name) == best) found = entry.declared_best = true;
  }
  std::optional<Goal> goal = goal_in_arguments(directory / kArguments);
  if (!goal) goal = goal_in_history(state);
  if (goal) add_new(series.goals, {*goal});
  if (!goal && !found && (!best.empty() || is_number(field(state, "best_metric")))) {
    series.doubt = "trainer_state.json has a best, but names none of these checkpoints";
  }
}

void annotate(const Folder& folder, Series& series) {
  RunEntry *last_by_step = nullptr, *last_by_time = nullptr;
  for (RunEntry& entry : series.entries) {
    const Item& item = *folder.find(entry.name);
    entry.resumable = item.has_child("optimizer*") || item.has_child("global_step*");
    entry.metrics = metrics_at(read_state(folder.path / item.name, entry), *entry.step);
    if (!entry.usable()) continue;
    last_by_step = &entry;
    if (!last_by_time || entry.modified >= last_by_time->modified) last_by_time = &entry;
  }
  if (last_by_step) note_best(folder, *last_by_step, series);
  if (last_by_time != last_by_step) note_best(folder, *last_by_time, series);
}

}  // namespace

std::optional<Layout> trainer(const Folder& folder) {
  const bool present = folder.any([](const Item& item) {
    return claim(item) && (item.has_child(kState) || item.has_child(kArguments));
  });
  if (!present) return std::nullopt;
  return Layout{"Hugging Face Trainer", claim,
                [&folder](Series& series) { annotate(folder, series); }};
}

}  // namespace ckpt::catalog
