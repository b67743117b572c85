// Burn: "model-E", "optim-E" and "scheduler-E" in "checkpoint/" are one checkpoint. By default the
// best has the lowest mean of "valid/epoch-E/Loss.log", which lies beside that folder.
#include <array>
#include <map>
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
      const std::optional<io::Status> status = io::status_of(directory / name);
      if (!name.ends_with(".log") || !status || status->type != io::Status::Type::file) continue;
      const auto mean = mean_of(io::read_file(directory / name, limits::kStructureBytes));
      if (mean) metrics[io::Path(name).stem()] = *mean;
    }
  } catch (const Error&) {
    return {};  // The series is then in doubt.
  }
  return metrics;
}

// Of a file that we cannot read, only the size can show that it was cut short.
void mark_short_parts(const Folder& folder, Series& series) {
  constexpr double kLeastShare = 0.95;  // Compression and variable-length integers vary a little.
  std::map<std::string, std::uint64_t> usual;
  for (RunEntry& entry : series.entries) {
    if (entry.condition != Condition::unverifiable) continue;
    for (const std::string& part : entry.parts) {
      const Item& item = *folder.find(part);
      if (item.name.starts_with("scheduler")) continue;
      std::uint64_t& size = usual[item.name.substr(0, item.name.find('-'))];
      if (static_cast<double>(item.status.size) < kLeastShare * static_cast<double>(size)) {
        mark_unfinished(entry, item.name + " is shorter than in earlier epochs");
      } else {
        size = item.status.size;
      }
    }
  }
}

bool is_learners_folder(const Folder& folder) {
  const std::optional<io::Status> self = io::status_of(folder.path);
  const std::optional<io::Status> named = io::status_of(folder.path / ".." / "checkpoint");
  return self && named && self->same_file(*named);
}

void annotate(const Folder& folder, Series& series) {
  const io::Path logs = folder.find("valid") ? folder.path / "valid" : folder.path / "../valid";
  mark_short_parts(folder, series);
  const RunEntry* unscored = nullptr;
  for (RunEntry& entry : series.entries) {
    const auto has_part = [&](std::string_view part) {
      return std::ranges::any_of(
          entry.parts, [&](const std::string& name) { return base_name(name).starts_with(part); });
    };
    if (!has_part("model")) mark_unfinished(entry, "its model is missing");
    entry.resumable = has_part("optim");
    entry.metrics = read_logs(logs / fmt::format("epoch-{}", *entry.step));
    if (entry.metrics.contains(kDefaultMetric)) {
      series.goals = {{kDefaultMetric, Mode::min}};
    } else if (entry.usable() && &entry != &series.entries.back()) {
      unscored = &entry;
    }
  }
  // Epochs without a gap, without logs and in another folder were not left by a learner's policy.
  const bool has_gap =
      *series.entries.back().step - *series.entries[0].step >= std::ssize(series.entries);
  if (unscored && (has_gap || io::status_of(logs) || is_learners_folder(folder))) {
    series.doubt = fmt::format("valid/epoch-{}/Loss.log is missing or unreadable", *unscored->step);
  }
}

}  // namespace

std::optional<Layout> burn(const Folder& folder) {
  // A model alone under some extension is an export, or not Burn's.
  std::vector<std::string_view> extensions;
  for (const std::string_view extension : kExtensions) {
    if (folder.has(fmt::format("optim-{}{}", kStep, extension))) extensions.push_back(extension);
  }
  if (extensions.empty()) return std::nullopt;
  return Layout{"Burn", [extensions](const Item& item) { return claim(extensions, item); },
                [&folder](Series& series) { annotate(folder, series); }};
}

}  // namespace ckpt::catalog
