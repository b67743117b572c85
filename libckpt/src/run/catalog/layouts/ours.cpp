// What a manager writes: each checkpoint's record names its run and its place in it.
#include <algorithm>
#include <map>

#include "run/catalog/layouts/layout.h"
#include "run/catalog/notes.h"

namespace ckpt::catalog {
namespace {

const Record* own_record(const Item& item) {
  if (!item.contents || !item.contents->record) return nullptr;
  return item.contents->record->name == item.name ? &*item.contents->record : nullptr;
}

// "model-{step}.ckz" for "model-0100.ckz"; empty if the step is not in the name.
std::string pattern_of(const Record& record) {
  const std::string step = std::to_string(record.step);
  const std::size_t found = record.name.rfind(step);
  if (found == std::string::npos) return "";
  const std::size_t start = found == 0 ? 0 : record.name.find_last_not_of('0', found - 1) + 1;
  return std::string(record.name).replace(start, found + step.size() - start, kStep);
}

// The records of the runs in a folder, by the pattern of their names, in the order of saving.
using History = std::map<std::string, std::vector<const Record*>>;

// A checkpoint whose record is lost goes behind the last one with a like name and a lower step.
std::optional<Claim> claim_wreck(const History& history, const Item& item) {
  for (const auto& [pattern, records] : history) {
    const std::optional<Counters> step = match_name(pattern, item.name);
    if (!step || step->size() != 1) continue;
    const auto before = std::find_if(records.rbegin(), records.rend(), [&](const Record* record) {
      return record->step < (*step)[0];
    });
    const bool is_first = before == records.rend();
    return Claim{.series = "run " + (is_first ? records[0] : *before)->run,
                 .order = {is_first ? 0 : (*before)->sequence, (*step)[0]},
                 .unfinished = item.contents ? "" : "it was never committed"};
  }
  return std::nullopt;
}

bool is_wreck(const Item& item) {
  if (!item.contents) return item.has_rank_files();
  return !item.opened() && !item.contents->record && !item.contents->recovered;
}

void add_record(const Folder& folder, const Record& record, RunEntry& entry) {
  entry.record = record;
  entry.named = record.named;
  Metrics late;
  if (std::ranges::binary_search(folder.hidden, note_name(record.name, kMetricsSuffix))) {
    try {
      late = read_late_metrics(folder.path / record.name, record);
    } catch (const Error& error) {
      entry.holds.push_back("its late metrics are unreadable: " + error.cause());
    }
  }
  entry.metrics = late;
  entry.metrics.insert(record.metrics.begin(), record.metrics.end());
  const bool has_come =
      record.goals.empty() ? !late.empty() : entry.metrics.contains(record.goals[0].metric);
  entry.awaits_metric = record.awaits_metric && !has_come;
}

void annotate(const Folder& folder, Series& series) {
  for (RunEntry& entry : series.entries) {
    const Record* record = own_record(*folder.find(entry.name));
    if (!record) continue;
    series.run = record->run;
    add_record(folder, *record, entry);
  }
}

}  // namespace

std::optional<Layout> ours(const Folder& folder) {
  History history;
  for (const Item& item : folder.items) {
    const Record* record = own_record(item);
    if (record) history[record->named ? "" : pattern_of(*record)].push_back(record);
  }
  if (history.empty()) return std::nullopt;
  for (auto& [pattern, records] : history) std::ranges::sort(records, {}, &Record::sequence);

  const auto claim = [history = std::move(history)](const Item& item) -> std::optional<Claim> {
    const Record* record = own_record(item);
    if (!record) return is_wreck(item) ? claim_wreck(history, item) : std::nullopt;
    return Claim{.series = "run " + record->run, .order = {record->sequence}, .step = record->step};
  };
  return Layout{"libckpt", claim, [&folder](Series& series) { annotate(folder, series); }};
}

}  // namespace ckpt::catalog
