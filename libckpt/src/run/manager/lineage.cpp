#include "run/manager/lineage.h"

#include <algorithm>

namespace ckpt::manager {
namespace {

void adopt(Catalog& catalog, const Lineage& lineage) {
  const auto run = std::ranges::find(catalog.series, lineage.run, &Series::run);
  if (run == catalog.series.end()) return;
  for (Series& series : catalog.series) {
    const auto entry = std::ranges::find(series.entries, lineage.adopted, &RunEntry::name);
    // In a series whose best is in doubt, it might be that one.
    if (entry == series.entries.end() || !series.run.empty() || !series.doubt.empty()) continue;
    // A file that is newer than the run has only taken the name.
    if (entry->modified > run->entries.front().modified) return;
    run->entries.insert(run->entries.begin(), std::move(*entry));
    series.entries.erase(entry);
    break;
  }
  std::erase_if(catalog.series, [](const Series& series) { return series.entries.empty(); });
}

}  // namespace

Catalog catalog_of(const io::Path& directory, const Lineage& lineage) {
  if (!io::status_of(directory)) return {.directory = directory};
  Catalog catalog = read_catalog(directory);
  for (Series& series : catalog.series) {
    for (RunEntry& entry : series.entries) {
      if (!lineage.damaged.contains(entry.name)) continue;
      entry.condition = Condition::damaged;
      entry.problem = "it failed to restore";
    }
  }
  if (!lineage.adopted.empty()) adopt(catalog, lineage);
  return catalog;
}

std::string newest_name(const Catalog& catalog) {
  const std::vector<const RunEntry*> order = catalog.resume_order();
  return order.empty() ? "" : order[0]->name;
}

std::optional<Goal> goal_of(const ManagerOptions& options) {
  if (options.metric.empty()) return std::nullopt;
  return Goal{options.metric, options.mode};
}

const RunEntry* best_of(const Catalog& catalog, const std::string& run,
                        const ManagerOptions& options) {
  const Series* series = run.empty() ? nullptr : catalog.find_run(run);
  if (!series) {
    const RunEntry* latest = catalog.latest();
    if (!latest || !latest->record) return catalog.best();
    series = catalog.find_run(latest->record->run);
  }
  if (options.metric.empty() && series->goals.empty()) return nullptr;
  const auto ranking =
      series->ranked(options.metric.empty() ? series->goals[0] : *goal_of(options));
  return ranking.empty() ? nullptr : ranking[0];
}

Saved describe(const Catalog& catalog, const RunEntry& entry, const RunEntry* best) {
  return {catalog.directory / entry.name, entry.step, entry.metrics, &entry == best};
}

}  // namespace ckpt::manager
