#include "run/manager/lineage.h"

#include <algorithm>

namespace ckpt::manager {
namespace {

// In a series whose best is in doubt, any checkpoint might be that one.
bool may_be_best(const Catalog& catalog, const std::string& name) {
  return std::ranges::any_of(catalog.series, [&](const Series& series) {
    return !series.doubt.empty() && std::ranges::count(series.entries, name, &RunEntry::name) > 0;
  });
}

}  // namespace

Catalog catalog_of(const io::Path& directory, const Lineage& lineage,
                   catalog::Recollection* recollection) {
  if (!io::status_of(directory)) return {.directory = directory};
  Catalog catalog =
      recollection ? catalog::read_catalog(directory, *recollection) : read_catalog(directory);
  for (const std::string& name : lineage.damaged) catalog.mark_damaged(name);
  if (!may_be_best(catalog, lineage.adopted)) catalog.adopt(lineage.run, lineage.adopted);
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
