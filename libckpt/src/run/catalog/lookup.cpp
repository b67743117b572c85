// Finding the latest and the best in a catalog.
#include <ckpt/run.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/fail.h"
#include "io/file.h"
#include "run/catalog/names.h"
#include "run/catalog/values.h"

namespace ckpt {
namespace {

using catalog::folder_of;

// The series in the folder that was saved to last.
std::vector<const Series*> current_series(const Catalog& catalog) {
  const RunEntry* newest = nullptr;
  for (const Series& series : catalog.series) {
    for (const RunEntry& entry : series.entries) {
      if (!newest || entry.time() >= newest->time()) newest = &entry;
    }
  }
  std::vector<const Series*> current;
  for (const Series& series : catalog.series) {
    const auto is_beside = [&](const RunEntry& entry) {
      return folder_of(entry.name) == folder_of(newest->name);
    };
    if (std::ranges::any_of(series.entries, is_beside)) current.push_back(&series);
  }
  return current;
}

// A named file may be anything, such as pretrained weights, unless its name says otherwise.
bool may_be_latest(const RunEntry& entry) {
  constexpr std::array kWords{"last", "latest", "final", "exception"};
  return !entry.named || std::ranges::any_of(kWords, [&](const char* word) {
    return catalog::has_word(catalog::base_name(entry.name), word);
  });
}

std::vector<const RunEntry*> newest_first(std::span<const Series* const> all) {
  struct Candidate {
    const RunEntry* entry;
    std::int64_t step;
  };
  std::vector<Candidate> candidates;
  Time last_counted;
  for (const Series* series : all) {
    std::int64_t step = INT64_MIN;
    for (const RunEntry& entry : series->entries) {
      // A series keeps its order even where its steps start again with each epoch.
      step = std::max(entry.named ? INT64_MIN : step, entry.step.value_or(INT64_MIN));
      candidates.push_back({&entry, step});
      if (!entry.named) last_counted = std::max(last_counted, entry.time());
    }
  }
  for (auto& [entry, step] : candidates) {
    if (!entry->step && entry->named && entry->time() >= last_counted) step = INT64_MAX;
  }
  std::ranges::reverse(candidates);
  std::ranges::stable_sort(candidates, std::greater(), [](const Candidate& candidate) {
    const RunEntry& entry = *candidate.entry;
    return std::tuple(entry.declared_latest, may_be_latest(entry), !entry.supplement,
                      candidate.step, entry.resumable, !entry.named,
                      entry.named ? entry.time() : Time());
  });
  std::vector<const RunEntry*> order;
  order.reserve(candidates.size());
  for (const Candidate& candidate : candidates) order.push_back(candidate.entry);
  return order;
}

const RunEntry* at_step(const Catalog& catalog, std::int64_t step) {
  const auto fits = [&](const RunEntry* entry) { return entry->step == step; };
  const std::vector<const RunEntry*> order = catalog.resume_order();
  if (const auto found = std::ranges::find_if(order, fits); found != order.end()) return *found;
  for (auto series = catalog.series.rbegin(); series != catalog.series.rend(); ++series) {
    for (const RunEntry& entry : series->entries) {
      if (fits(&entry)) return &entry;
    }
  }
  return nullptr;
}

const RunEntry& choose(const Catalog& catalog, const std::string& selector) {
  const std::optional<std::int64_t> step = parse_number<std::int64_t>(selector);
  const RunEntry* entry = nullptr;
  if (step) {
    entry = at_step(catalog, *step);
  } else {
    entry = selector == "best" ? catalog.best() : catalog.latest();
  }
  if (entry) return *entry;
  if (step) fail(ErrorKind::not_found, "has no checkpoint of step {}; see `ckpt inspect`", *step);
  if (!catalog.latest()) fail(ErrorKind::not_found, "holds no usable checkpoint");
  fail(ErrorKind::not_found, "does not record which checkpoint is best; name one, or use @latest");
}

}  // namespace

std::string_view name(Condition condition) {
  constexpr std::array kNames{"complete",   "intact",  "unverifiable",
                              "unfinished", "damaged", "unreadable"};
  return kNames[static_cast<std::size_t>(condition)];
}

std::uint64_t RunEntry::size() const {
  std::uint64_t total = 0;
  for (const File& file : files) total += file.size;
  return total;
}

std::vector<const RunEntry*> Series::ranked(const Goal& goal) const {
  std::vector<std::pair<double, const RunEntry*>> scored;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const auto found = entry->metrics.find(goal.metric);
    if (!entry->usable() || found == entry->metrics.end() || std::isnan(found->second)) continue;
    scored.emplace_back(goal.mode == Mode::min ? found->second : -found->second, &*entry);
  }
  std::ranges::stable_sort(scored, {}, [](const auto& pair) { return pair.first; });
  std::vector<const RunEntry*> order;
  order.reserve(scored.size());
  for (const auto& [score, entry] : scored) order.push_back(entry);
  return order;
}

const RunEntry* Series::best() const {
  if (!goals.empty()) {
    const std::vector<const RunEntry*> order = ranked(goals[0]);
    if (!order.empty()) return order[0];
  }
  const auto declared = std::find_if(entries.rbegin(), entries.rend(), [](const RunEntry& entry) {
    return entry.declared_best && entry.usable();
  });
  return declared == entries.rend() ? nullptr : &*declared;
}

const Series* Catalog::find_run(std::string_view run) const {
  const auto found = std::ranges::find(series, run, &Series::run);
  return run.empty() || found == series.end() ? nullptr : &*found;
}

void Catalog::mark_damaged(std::string_view name) {
  for (Series& each : series) {
    const auto entry = std::ranges::find(each.entries, name, &RunEntry::name);
    if (entry == each.entries.end()) continue;
    entry->condition = Condition::damaged;
    entry->problem = "it failed to restore";
  }
}

RunEntry* Catalog::adopt(std::string_view run, std::string_view name) {
  const auto adopter = std::ranges::find(series, run, &Series::run);
  if (run.empty() || adopter == series.end()) return nullptr;
  std::vector<RunEntry>& entries = adopter->entries;
  const auto first_saved =
      std::ranges::find_if(entries, [](const RunEntry& entry) { return entry.record.has_value(); });
  for (Series& other : series) {
    const auto entry = std::ranges::find(other.entries, name, &RunEntry::name);
    if (entry == other.entries.end() || !other.run.empty()) continue;
    // A file that is newer than the run has only taken the name.
    if (first_saved == entries.end() || entry->modified > first_saved->modified) return nullptr;
    entries.insert(entries.begin(), std::move(*entry));
    other.entries.erase(entry);
    std::erase_if(series, [](const Series& each) { return each.entries.empty(); });
    return &std::ranges::find(series, run, &Series::run)->entries.front();
  }
  return nullptr;
}

std::vector<const RunEntry*> Catalog::resume_order() const {
  const std::vector<const Series*> current = current_series(*this);
  if (current.empty() || current.back()->run.empty()) return newest_first(current);
  std::vector<const RunEntry*> order;
  for (const RunEntry& entry : current.back()->entries) order.push_back(&entry);
  std::ranges::reverse(order);
  return order;
}

const RunEntry* Catalog::latest() const {
  const std::vector<const RunEntry*> order = resume_order();
  const auto found = std::ranges::find_if(order, &RunEntry::usable);
  return found == order.end() ? nullptr : *found;
}

const RunEntry* Catalog::best() const {
  const std::vector<const Series*> current = current_series(*this);
  if (!current.empty() && !current.back()->run.empty()) return current.back()->best();
  // Several series may be ranked by one goal, as when Lightning has two callbacks.
  Series finalists;
  std::map<std::string, const RunEntry*> originals;
  for (const Series* one : current) {
    const RunEntry* entry = one->best();
    if (!entry) continue;
    catalog::add_new(finalists.goals, one->goals);
    finalists.entries.push_back(*entry);
    originals[entry->name] = entry;
  }
  const RunEntry* winner = finalists.best();
  return winner ? originals.at(winner->name) : nullptr;
}

std::filesystem::path resolve(const std::filesystem::path& path) {
  const std::size_t at = path.native().rfind('@');
  if (at == std::string::npos || io::link_status_of(path)) return path;
  const io::Path directory = at == 0 ? "." : path.native().substr(0, at);
  const std::string selector = path.native().substr(at + 1);
  if (!io::is_directory(io::status_of(directory))) return path;
  if (selector != "latest" && selector != "best" && !catalog::match_name("{step}", selector)) {
    return path;
  }
  return naming_file(directory.string(), [&] {
    return directory / choose(read_catalog(directory, {.reach = Reach::customary}), selector).name;
  });
}

}  // namespace ckpt
