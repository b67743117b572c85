// A run's directory, for the plug-ins that save without a manager.
#include <ckpt/retention.h>

#include <algorithm>

#include "binding.h"

namespace ckpt::python {
namespace {

std::vector<RunEntry> copies_of(const std::vector<const RunEntry*>& entries) {
  std::vector<RunEntry> copies;
  copies.reserve(entries.size());
  for (const RunEntry* entry : entries) copies.push_back(*entry);
  return copies;
}

std::vector<RunEntry> entries_of(const Catalog& catalog) {
  std::vector<RunEntry> all;
  for (const Series& series : catalog.series) {
    all.insert(all.end(), series.entries.begin(), series.entries.end());
  }
  return all;
}

std::vector<RunEntry> ranked(const Catalog& catalog, const std::string& run,
                             const std::string& metric, const std::string& mode) {
  const Series* series = catalog.find_run(run);
  return series ? copies_of(series->ranked({metric, mode_named(mode)})) : std::vector<RunEntry>();
}

// The callback ranks the stock one's files itself, so they keep no privileges.
void adopt(Catalog& catalog, const std::string& run, const std::string& name) {
  if (RunEntry* entry = catalog.adopt(run, name)) entry->named = entry->declared_best = false;
}

Node record_for(const Catalog& catalog, const std::string& run, std::string name, std::int64_t step,
                Metrics metrics, const std::optional<std::string>& metric,
                const std::string& mode) {
  Record record = next_record(
      catalog, run, metric ? std::optional(Goal{*metric, mode_named(mode)}) : std::nullopt);
  record.name = std::move(name);
  record.step = step;
  record.metrics = std::move(metrics);
  return record.to_metadata();
}

std::vector<std::string> collect_run(Catalog& catalog, std::string run, std::uint64_t keep,
                                     std::optional<std::uint64_t> keep_best,
                                     std::uint64_t keep_every, std::uint32_t keep_within) {
  const Policy policy{.keep = keep,
                      .keep_best = keep_best,
                      .keep_every = keep_every,
                      .keep_within = std::chrono::seconds(keep_within),
                      .run = std::move(run)};
  const Outcome outcome = carry_out(plan_with_checks(catalog, policy, Checks::health));
  std::vector<std::string> failures;
  failures.reserve(outcome.failures.size());
  for (const Error& error : outcome.failures) failures.emplace_back(error.what());
  return failures;
}

RunEntry verified(const Catalog& catalog, RunEntry entry) {
  verify_entry(catalog.directory, entry, interruptible(0));
  return entry;
}

}  // namespace

void bind_runs(nb::module_& module) {
  nb::class_<RunEntry>(module, "Entry")
      .def_ro("name", &RunEntry::name)
      .def_ro("metrics", &RunEntry::metrics)
      .def_ro("problem", &RunEntry::problem)
      .def_ro("resumable", &RunEntry::resumable)
      .def_ro("holds_nan", &RunEntry::holds_nan)
      .def_prop_ro("usable", &RunEntry::usable)
      .def_prop_ro("condition", [](const RunEntry& entry) { return name(entry.condition); })
      .def_prop_ro("run", [](const RunEntry& entry) { return entry.record.value_or(Record()).run; })
      .def_prop_ro("sequence",
                   [](const RunEntry& entry) { return entry.record.value_or(Record()).sequence; });

  nb::class_<Catalog>(module, "Catalog")
      .def_static(
          "read", [](const Path& path) { return read_catalog(path); }, WithoutGil())
      .def("entries", &entries_of)
      .def("resume_order", [](const Catalog& self) { return copies_of(self.resume_order()); })
      .def("ranked", &ranked)
      .def("verified", &verified, WithoutGil())
      .def("mark_damaged",
           [](Catalog& catalog, const std::string& name) { catalog.mark_damaged(name); })
      .def("adopt", &adopt)
      .def("record", &record_for, "run"_a, "name"_a, "step"_a, "metrics"_a, "metric"_a.none(),
           "mode"_a)
      .def("collect", &collect_run, "run"_a, "keep"_a, "keep_best"_a.none(), "keep_every"_a,
           "keep_within"_a, WithoutGil());

  module.def("make_run_directory", &make_run_directory, WithoutGil());
  module.def("new_run_id", &new_run_id);
}

}  // namespace ckpt::python
