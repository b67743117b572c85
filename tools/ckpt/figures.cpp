#include "figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace ckpt::cli {
namespace {

std::string scaled(double amount, double base, std::span<const char* const> units) {
  std::size_t unit = 0;
  for (amount /= base; amount >= base - 0.05; ++unit) amount /= base;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace

std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  return scaled(static_cast<double>(bytes), 1024,
                std::array{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"});
}

std::string human_count(std::uint64_t count) {
  if (count < 10'000) return std::to_string(count);
  return scaled(static_cast<double>(count), 1000, std::array{"K", "M", "B", "T", "P", "E"});
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string figure(double value) { return std::isnan(value) ? "" : fmt::format("{:.3g}", value); }

std::string percentage(std::uint64_t part, std::uint64_t whole) {
  if (part == 0 || part == whole) return part == 0 ? "0%" : "100%";
  const double share = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return share < 0.1 ? "<0.1%" : fmt::format("{:.1f}%", std::min(share, 99.9));
}

std::string bars(std::span<const double> heights) {
  constexpr std::array kBars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string line;
  for (const double height : heights) {
    line += std::isnan(height)
                ? " "
                : kBars[std::lround(std::clamp(height, 0.0, 1.0) * (kBars.size() - 1))];
  }
  return line;
}

bool natural_less(const std::string& left, const std::string& right) {
  return ::strverscmp(left.c_str(), right.c_str()) < 0;
}

}  // namespace ckpt::cli
