#include "run_text.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "report.h"

namespace ckpt::cli {
namespace {

struct Unit {
  char letter;
  std::int64_t seconds;
};

constexpr auto kUnits =
    std::to_array<Unit>({{'w', 604800}, {'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}});

}  // namespace

std::string layouts_in(const Catalog& catalog) {
  std::vector<std::string> layouts;
  // Named files tell the layout only where there is nothing else.
  for (const bool counted_only : {true, false}) {
    for (const Series& series : catalog.series) {
      if (counted_only && series.run.empty() && series.entries[0].named) continue;
      if (std::ranges::count(layouts, series.layout) == 0) layouts.push_back(series.layout);
    }
    if (!layouts.empty()) break;
  }
  return fmt::format("{}", fmt::join(layouts, ", "));
}

std::string title_of(const RunEntry& entry) {
  if (entry.parts.size() == 1) return entry.name;
  return fmt::format("{} (+{})", entry.name, entry.parts.size() - 1);
}

Map entry_to_json(const RunEntry& entry, const std::string& series) {
  Map metrics;
  for (const auto& [metric, value] : entry.metrics) metrics.set(metric, value);
  return {{"name", entry.name},
          {"parts", list_of(entry.parts)},
          {"series", series},
          {"step", or_null(entry.step)},
          {"time", std::chrono::duration<double>(entry.time().time_since_epoch()).count()},
          {"bytes", entry.size()},
          {"metrics", std::move(metrics)},
          {"state", name(entry.condition)},
          {"problem", or_null(entry.problem)},
          {"non_finite_tensors", or_null(entry.non_finite)},
          {"needs", list_of(entry.needs)},
          {"pinned", entry.pinned}};
}

std::chrono::seconds parse_duration(const std::string& text) {
  constexpr double kLongest = 1e15;
  double seconds = 0;
  const char* position = text.data();
  const char* const end = position + text.size();
  do {
    double count = 0;
    const auto [after, error] = std::from_chars(position, end, count, std::chars_format::fixed);
    const auto* unit = std::ranges::find(kUnits, *after, &Unit::letter);
    if (error != std::errc() || unit == kUnits.end() || !(count >= 0)) {
      throw Error(
          ErrorKind::mismatch,
          fmt::format("\"{}\" is no duration; write one as 90s, 45m, 12h, 1d12h or 2w", text));
    }
    seconds += count * static_cast<double>(unit->seconds);
    position = after + 1;
  } while (position != end);
  return std::chrono::seconds(std::llround(std::min(seconds, kLongest)));
}

std::string rounded_duration(std::chrono::seconds duration) {
  for (const auto [letter, seconds] : kUnits) {
    if (duration.count() >= seconds) return fmt::format("{}{}", duration.count() / seconds, letter);
  }
  return "0s";
}

}  // namespace ckpt::cli
