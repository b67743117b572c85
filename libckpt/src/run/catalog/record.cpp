#include <ckpt/run.h>

#include <algorithm>
#include <limits>

#include "core/fail.h"
#include "io/directory.h"
#include "io/temporary.h"
#include "run/catalog/values.h"

namespace ckpt {
namespace {

using Seconds = std::chrono::duration<double>;

// Seconds since 1970. The clock counts nanoseconds in 63 bits.
constexpr double kLatestTime = 9e9;

Record parse_record(const Node& metadata) {
  Record record{.run = metadata["run"].as_text(),
                .sequence = metadata["sequence"].as_integer(),
                .name = metadata["name"].as_text(),
                .step = metadata["step"].as_integer(),
                .metrics = catalog::metrics_in(metadata["metrics"]),
                .awaits_metric = metadata["awaits_metric"].as_bool(),
                .named = metadata["named"].as_bool()};
  for (const Node& goal : metadata["goals"].items()) {
    record.goals.push_back({goal["metric"].as_text(), mode_named(goal["mode"].as_text())});
  }
  const double time = metadata["time"].as_real();
  const bool in_range = time >= 0 && time < kLatestTime && !record.run.empty() &&
                        record.sequence < std::numeric_limits<std::int64_t>::max();
  if (!in_range) fail(ErrorKind::mismatch, "the record is out of range");
  record.time = Time(std::chrono::round<Time::duration>(Seconds(time)));
  return record;
}

}  // namespace

std::string_view name(Mode mode) { return mode == Mode::min ? "min" : "max"; }

Mode mode_named(std::string_view wanted) {
  for (const Mode mode : {Mode::min, Mode::max}) {
    if (name(mode) == wanted) return mode;
  }
  fail(ErrorKind::mismatch, R"(the mode must be "min" or "max", not "{}")", wanted);
}

Map Record::to_metadata() const {
  std::vector<Node> goal_nodes;
  goal_nodes.reserve(goals.size());
  for (const Goal& goal : goals) {
    goal_nodes.emplace_back(Map{{"metric", goal.metric}, {"mode", ckpt::name(goal.mode)}});
  }
  return {{"run", run},
          {"sequence", sequence},
          {"name", name},
          {"step", step},
          {"metrics", catalog::node_of(metrics)},
          {"goals", Node::list(std::move(goal_nodes))},
          {"awaits_metric", awaits_metric},
          {"named", named},
          {"time", Seconds(time.time_since_epoch()).count()}};
}

std::optional<Record> Record::from_metadata(const Map& metadata) {
  if (!metadata.find("sequence")) return std::nullopt;
  try {
    return parse_record(metadata);
  } catch (const Error&) {
    return std::nullopt;  // Anybody may use these keys for something else.
  }
}

void make_run_directory(const std::filesystem::path& directory) { io::make_directories(directory); }

std::string new_run_id() { return io::random_name(); }

Record next_record(const Catalog& catalog, const std::string& run,
                   const std::optional<Goal>& goal) {
  Record record{.run = run, .sequence = 1, .time = Time::clock::now()};
  // One count for the whole directory orders its runs too, whatever the clocks say.
  for (const Series& series : catalog.series) {
    for (const RunEntry& entry : series.entries) {
      if (entry.record) record.sequence = std::max(record.sequence, entry.record->sequence + 1);
    }
  }
  if (goal) record.goals.push_back(*goal);
  if (const Series* series = catalog.find_run(run)) catalog::add_new(record.goals, series->goals);
  return record;
}

}  // namespace ckpt
