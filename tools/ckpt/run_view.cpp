#include "run_view.h"

#include <ckpt/checkpoint.h>
#include <ckpt/json.h>
#include <ckpt/run.h>
#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "figures.h"
#include "progress.h"
#include "report.h"
#include "run_text.h"
#include "table.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kSparklineWidth = 60;

bool is_counted(const RunEntry& entry) { return !entry.named; }

// The title of the series shows the folder.
std::string without_folder(const std::string& name) { return name.substr(name.rfind('/') + 1); }

// The one that the series is ranked by, or else a loss, or else any.
std::string metric_to_show(const Series& series) {
  std::string shown;
  for (const RunEntry& entry : series.entries) {
    for (const auto& [metric, value] : entry.metrics) {
      if (!series.goals.empty() && metric == series.goals[0].metric) return metric;
      if (shown.empty() || (metric.ends_with("loss") && !shown.ends_with("loss"))) shown = metric;
    }
  }
  return shown;
}

std::string sparkline(const Series& series, const std::string& metric) {
  std::vector<double> values;
  for (const RunEntry& entry : series.entries) {
    const auto found = entry.metrics.find(metric);
    if (found == entry.metrics.end()) continue;
    values.push_back(std::isfinite(found->second) ? found->second : NAN);
  }
  if (values.size() < 2) return "";
  double lowest = NAN, highest = NAN;
  for (const double value : values) {
    lowest = std::fmin(lowest, value);
    highest = std::fmax(highest, value);
  }
  std::vector<double> heights(std::min(values.size(), kSparklineWidth));
  for (std::size_t i = 0; i < heights.size(); ++i) {
    const double value = values[i * (values.size() - 1) / (heights.size() - 1)];
    heights[i] = (value - lowest) / (highest > lowest ? highest - lowest : 1);
  }
  return bars(heights);
}

struct Divergence {
  const RunEntry* last_clean = nullptr;
  const RunEntry* first_with_nan = nullptr;
};

Divergence find_divergence(const Series& series) {
  Divergence found;
  for (const RunEntry& entry : series.entries) {
    if (!entry.usable() || !entry.non_finite || (entry.named && series.run.empty())) continue;
    (entry.holds_nan ? found.first_with_nan : found.last_clean) = &entry;
    if (entry.holds_nan) break;
  }
  return found;
}

std::string state_of(const RunEntry& entry) {
  if (entry.usable() && entry.holds_nan) return "holds NaN";
  return std::string(name(entry.condition));
}

class RunView {
 public:
  RunView(const Catalog& catalog, bool stats)
      : catalog_(catalog), stats_(stats), latest_(catalog.latest()), best_(catalog.best()) {}

  void print_json() const {
    std::vector<Node> rows, all_series;
    Node last_before_nan;
    for (const Series& series : catalog_.series) {
      all_series.emplace_back(series_to_json(series));
      const auto [last_clean, first_with_nan] = find_divergence(series);
      if (last_clean && first_with_nan) last_before_nan = last_clean->name;
      const RunEntry* best = series.best();
      for (const RunEntry& entry : series.entries) {
        Map row = entry_to_json(entry, series.name);
        row.set("latest", &entry == latest_);
        row.set("best", &entry == best);
        rows.emplace_back(std::move(row));
      }
    }
    // As for one checkpoint, there is a "format" and a list of "tensors".
    Map object{{"format", "run"},
               {"tensors", Node::list()},
               {"layout", layouts_in(catalog_)},
               {"latest", name_or_null(latest_)},
               {"best", name_or_null(best_)},
               {"series", Node::list(std::move(all_series))},
               {"checkpoints", Node::list(std::move(rows))},
               {"others", list_of(catalog_.others)}};
    if (stats_) object.set("last_before_nan", last_before_nan);
    print_line(to_json(object));
  }

  void print_text() const {
    std::uint64_t count = 0, bytes = 0;
    for (const Series& series : catalog_.series) {
      count += series.entries.size();
      for (const RunEntry& entry : series.entries) bytes += entry.size();
    }
    print_line(
        printable(fmt::format("{}: {}, {}, {}", catalog_.directory.string(), layouts_in(catalog_),
                              counted(count, "checkpoint"), human_bytes(bytes))),
        Style::bold);
    for (const Series& series : catalog_.series) print_series(series);
  }

 private:
  static Node name_or_null(const RunEntry* entry) { return entry ? Node(entry->name) : Node(); }

  Map series_to_json(const Series& series) const {
    std::vector<Node> goals;
    goals.reserve(series.goals.size());
    for (const Goal& goal : series.goals) {
      goals.emplace_back(Map{{"metric", goal.metric}, {"mode", name(goal.mode)}});
    }
    Map object{{"name", series.name}, {"layout", series.layout}, {"goals", Node::list(goals)}};
    if (!stats_) return object;
    const auto [last_clean, first_with_nan] = find_divergence(series);
    object.set("first_with_nan", name_or_null(first_with_nan));
    object.set("last_before_nan", name_or_null(first_with_nan ? last_clean : nullptr));
    return object;
  }

  std::string marks_of(const RunEntry& entry, const RunEntry* best) const {
    std::vector<std::string> marks;
    if (&entry == latest_) marks.emplace_back("latest");
    if (&entry == best) marks.emplace_back("best");
    if (entry.pinned) marks.emplace_back("pinned");
    for (const std::string& need : entry.needs) marks.push_back("needs " + without_folder(need));

    return fmt::format("{}", fmt::join(marks, ", "));
  }

  void print_series(const Series& series) const {
    const std::string metric = metric_to_show(series);
    const std::string curve =
        std::ranges::any_of(series.entries, is_counted) ? sparkline(series, metric) : "";
    print_line("");
    print_line(printable(curve.empty() ? series.name
                                       : fmt::format("{}   {} {}", series.name, metric, curve)));
    Table table("lrrrrlt");
    table.set_titles({"", "step", "age", "size", metric, "state", ""});
    const RunEntry* best = series.best();
    const Time now = Time::clock::now();
    for (const RunEntry& entry : series.entries) {
      const auto value = entry.metrics.find(metric);
      table.add_row(
          {without_folder(title_of(entry)), entry.step ? std::to_string(*entry.step) : "",
           rounded_duration(std::chrono::duration_cast<std::chrono::seconds>(now - entry.time())),
           human_bytes(entry.size()),
           value == entry.metrics.end() ? "" : fmt::format("{:.6g}", value->second),
           state_of(entry), marks_of(entry, best)},
          entry.usable() && !entry.holds_nan ? Style::plain : Style::red);
    }
    table.print("  ");
    for (const RunEntry& entry : series.entries) {
      if (!entry.usable())
        print_wrapped(without_folder(entry.name) + ": " + entry.problem, Style::red);
    }
    if (!series.doubt.empty()) print_wrapped("the best is unknown: " + series.doubt, Style::yellow);
    if (stats_) print_divergence(find_divergence(series));
  }

  static void print_divergence(const Divergence& found) {
    const auto [last_clean, first_with_nan] = found;
    if (!first_with_nan) {
      if (last_clean) print_line("no checkpoint holds NaN");
    } else if (last_clean) {
      print_line("last checkpoint before NaN appeared: " + printable(last_clean->name),
                 Style::bold);
    } else {
      print_line("even the first checkpoint holds NaN", Style::red);
    }
  }

  const Catalog& catalog_;
  bool stats_;
  const RunEntry *latest_, *best_;
};

}  // namespace

bool is_run_directory(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return false;
  try {
    open(path);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unsupported) return true;
  }
  // The Trainer saves its final model beside its checkpoints.
  return std::ranges::any_of(read_catalog(path).series, [](const Series& series) {
    return std::ranges::any_of(series.entries, is_counted);
  });
}

void print_run(const std::filesystem::path& directory, const RunViewOptions& options) {
  Catalog catalog = read_catalog(directory, {.reach = Reach::customary, .work = options.work});
  if (catalog.series.empty()) {
    throw Error(ErrorKind::not_found,
                catalog.unsupported.empty() ? "holds no checkpoints" : catalog.unsupported[0])
        .in_file(directory.string());
  }
  for (Series& series : catalog.series) {
    for (RunEntry& entry : series.entries) {
      if (!options.stats || entry.non_finite) continue;
      ProgressBar bar(entry.name);
      verify_entry(directory, entry, bar.watch(options.work));
    }
  }
  const RunView view(catalog, options.stats);
  options.json ? view.print_json() : view.print_text();
  for (const std::string& sentence : catalog.unsupported) report_warning(sentence);
}

}  // namespace ckpt::cli
