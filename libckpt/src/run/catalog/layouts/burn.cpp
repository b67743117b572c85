// Burn: "model-E", "optim-E" and "scheduler-E" in "checkpoint/" are one checkpoint. By default the
// best has the lowest mean of "valid/epoch-E/Loss.log", which lies beside that folder.
#include <algorithm>
#include <array>
#include <sstream>

#include "core/fail.h"
#include "core/limits.h"
#include "io/directory.h"
#include "io/input.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

constexpr auto kParts = std::to_array<std::string_view>({"model", "optim", "scheduler"});
constexpr auto kExtensions = std::to_array<std::string_view>(
    {".mpk", ".mpk.gz", ".bpk", ".json", ".json.gz", ".bin", ".bin.gz"});
constexpr const char* kDefaultMetric = "Loss";

std::optional<Claim> claim(const std::vector<std::string_view>& extensions, const Item& item) {
  const std::string_view extension = extension_of(item.name);
  if (!item.is_file() || !is_among(extension, extensions)) return std::nullopt;
  for (const std::string_view part : kParts) {
    const auto epoch = match_name(fmt::format("{}-{}{}", part, kStep, extension), item.name);
    if (!epoch) continue;
    return Claim{.series = fmt::format("{{model,optim,scheduler}}-*{}", extension),
                 .order = *epoch,
                 .is_part = true,
                 .opaque = extension.starts_with(".bin") && !item.opened()};
  }
  return std::nullopt;
}

// A line is "value", "value,count" or, for the whole epoch, "value,final".
std::optional<double> mean_of(const std::string& log) {
  double sum = 0, total = 0;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty()) continue;
    const std::size_t comma = line.find(',');
    const std::string tail = comma == line.npos ? "1" : line.substr(comma + 1);
    const std::optional<double> value = parse_number<double>(line.substr(0, comma));
    if (tail == "final") return value;
    const std::optional<double> count = parse_number<double>(tail);
    if (!value || !count) return std::nullopt;
    sum += *value * *count;
    total += *count;
  }
  return total > 0 ? std::optional(sum / total) : std::nullopt;
}

Metrics read_logs(const io::Path& directory) {
  Metrics metrics;
  try {
    for (const std::string& name : io::list_directory(directory)) {
      if (!name.ends_with(".log") || !io::is_file(io::status_of(directory / name))) continue;
      const auto mean = mean_of(io::read_file(directory / name, limits::kStructureBytes));
      if (mean) metrics[io::Path(name).stem()] = *mean;
    }
  } catch (const Error&) {
    return {};  // The series is then in doubt.
  }
  return metrics;
}

// Null if the epoch lacks that part.
const Item* part_of(const Folder& folder, const RunEntry& entry, std::string_view part) {
  const auto found = std::ranges::find_if(
      entry.parts, [&](const std::string& name) { return base_name(name).starts_with(part); });
  return found == entry.parts.end() ? nullptr : folder.find(*found);
}

// Of a file that we cannot read, only the size can show that it was cut short.
void mark_short_parts(const Folder& folder, Series& series) {
  if (!extension_of(series.name).starts_with(".bin")) return;
  for (const std::string_view part : {"model", "optim"}) {
    const auto size = [&](const RunEntry& entry) {
      const Item* item = part_of(folder, entry, part);
      return item ? item->status.size : 0;
    };
    mark_lesser(series, size, kLeastShare, fmt::format("its {} is shorter than the others", part));
  }
}

// People remove the optimizer of an old best epoch to save room.
void hold_partial_best(const Folder& folder, Series& series) {
  const RunEntry* best = series.best();
  if (!best) return;
  for (RunEntry& entry : series.entries) {
    const auto loss = entry.metrics.find(kDefaultMetric);
    const Item* model = part_of(folder, entry, "model");
    if (model && !model->is_damaged() && loss != entry.metrics.end() &&
        loss->second < best->metrics.at(kDefaultMetric)) {
      entry.holds.emplace_back("its model is the best");
    }
  }
}

bool is_learners_folder(const Folder& folder) {
  const std::optional<io::Status> self = io::status_of(folder.path);
  const std::optional<io::Status> named = io::status_of(folder.path / ".." / "checkpoint");
  return self && named && self->same_file(*named);
}

io::Path logs_of(const Folder& folder) {
  return folder.path / (folder.find("valid") ? "valid" : "../valid");
}

// A learner's policy leaves the best epoch apart from the latest ones.
bool has_gap(const Series& series) {
  const std::vector<RunEntry>& entries = series.entries;
  const std::int64_t stride = entries.size() > 2 ? *entries[1].step - *entries[0].step : 1;
  return std::ranges::adjacent_find(entries, [&](const RunEntry& entry, const RunEntry& next) {
           return *next.step - *entry.step != stride;
         }) != entries.end();
}

void annotate(const Folder& folder, Series& series) {
  const io::Path logs = logs_of(folder);
  mark_short_parts(folder, series);
  const RunEntry* unscored = nullptr;
  for (RunEntry& entry : series.entries) {
    if (!part_of(folder, entry, "model")) mark_unfinished(entry, "its model is missing");
    entry.resumable = part_of(folder, entry, "optim") != nullptr;
    entry.metrics = read_logs(logs / fmt::format("epoch-{}", *entry.step));
    if (entry.metrics.contains(kDefaultMetric)) {
      series.goals = {{kDefaultMetric, Mode::min}};
    } else if (entry.usable() && &entry != &series.entries.back()) {
      unscored = &entry;
    }
  }
  hold_partial_best(folder, series);
  // Epochs without a gap, without logs and in another folder were not left by a learner's policy.
  if (unscored && (has_gap(series) || io::status_of(logs) || is_learners_folder(folder))) {
    series.doubt = fmt::format("valid/epoch-{}/Loss.log is missing or unreadable", *unscored->step);
  }
}

}  // namespace

std::optional<Layout> burn(const Folder& folder) {
  // A model alone under some extension is an export, or not Burn's, unless that is all there is.
  const bool only_models = !folder.has("optim-{step}.*") && folder.has("model-{step}.*") &&
                           is_learners_folder(folder) && io::status_of(logs_of(folder));
  std::vector<std::string_view> extensions;
  for (const std::string_view extension : kExtensions) {
    if (folder.has(fmt::format("{}-{}{}", only_models ? "model" : "optim", kStep, extension)))
      extensions.push_back(extension);
  }
  if (extensions.empty()) return std::nullopt;
  return Layout{"Burn", [extensions](const Item& item) { return claim(extensions, item); },
                [&folder](Series& series) { annotate(folder, series); }};
}

}  // namespace ckpt::catalog
