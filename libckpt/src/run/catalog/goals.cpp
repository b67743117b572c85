#include "run/catalog/goals.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "run/catalog/names.h"

namespace ckpt::catalog {
namespace {

std::set<std::string> metrics_of(const Series& series) {
  std::set<std::string> metrics;
  for (const RunEntry& entry : series.entries) {
    for (const auto& [metric, value] : entry.metrics) metrics.insert(metric);
  }
  return metrics;
}

// Empty if the series has no such metric.
std::string metric_meant(const Series& series, const Policy& policy) {
  if (policy.metric.empty() && !series.goals.empty()) return series.goals[0].metric;
  const std::set<std::string> metrics = metrics_of(series);
  if (policy.metric.empty()) {
    // A file may hold several metrics, of which its name shows the one that matters.
    const Metrics shown = parse_name(base_name(series.entries.at(0).name)).scores;
    if (shown.size() == 1 && metrics.contains(shown.begin()->first)) return shown.begin()->first;
    return metrics.size() == 1 ? *metrics.begin() : "";
  }
  if (metrics.contains(policy.metric)) return policy.metric;
  // Burn writes "Loss", and the Trainer "eval_accuracy".
  const std::string wanted = lower_case(policy.metric);
  const auto found = std::ranges::find_if(metrics, [&](const std::string& metric) {
    return lower_case(metric) == wanted || metric == "eval_" + wanted;
  });
  return found == metrics.end() ? "" : *found;
}

}  // namespace

std::optional<Goal> chosen_goal(const Series& series, const Policy& policy) {
  if (series.entries.empty() || (policy.metric.empty() && !policy.mode)) return std::nullopt;
  const std::string metric = metric_meant(series, policy);
  if (metric.empty()) return std::nullopt;
  if (policy.mode) return Goal{metric, *policy.mode};
  const auto recorded = std::ranges::find(series.goals, metric, &Goal::metric);
  if (recorded != series.goals.end()) return *recorded;
  fail(ErrorKind::mismatch,
       "{} does not record whether a lower or a higher {} is better; add --mode min or --mode max",
       series.name, metric);
}

void require_goal(const Catalog& catalog, const Policy& policy) {
  const bool names_goal = !policy.metric.empty() || policy.mode;
  if (catalog.series.empty() || policy.keep_best == 0U || (!names_goal && !policy.keep_best))
    return;
  std::set<std::string> known;
  for (const Series& series : catalog.series) {
    if (names_goal ? chosen_goal(series, policy).has_value() : !series.goals.empty()) return;
    known.merge(metrics_of(series));
  }
  if (!names_goal && policy.keep_best == 1U && catalog.best()) return;
  if (known.empty()) {
    fail(ErrorKind::mismatch,
         "no checkpoint has a metric to rank it by; leave out --keep-best, --metric and --mode");
  }
  fail(ErrorKind::mismatch, "{}; give --mode, and --metric with one of: {}",
       policy.metric.empty() ? "the run does not record what makes a checkpoint the best"
                             : fmt::format("no checkpoint has the metric \"{}\"", policy.metric),
       fmt::join(known, ", "));
}

}  // namespace ckpt::catalog
