#include "terminal.h"

#include <ckpt/error.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cwchar>
#include <limits>

#include "suggest.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kGap = 2;
// Columns are left out before others are cut below this.
constexpr std::size_t kComfortableWidth = 24;
constexpr std::size_t kNarrowestWidth = 6;
constexpr std::size_t kUsualHeight = 40, kLeastHeight = 24;

winsize window() {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size;
}

std::size_t screen_width() {
  static const std::size_t width = [] {
    if (::isatty(STDOUT_FILENO) == 0) return std::numeric_limits<std::size_t>::max();
    const char* setting = std::getenv("COLUMNS");
    const std::size_t asked = setting ? std::strtoul(setting, nullptr, 10) : 0;
    const std::size_t columns = asked > 0 ? asked : window().ws_col;
    return columns > 0 ? columns : std::numeric_limits<std::size_t>::max();
  }();
  return width;
}

bool shows_colour() {
  static const bool shows = [] {
    const char* refusal = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return ::isatty(STDOUT_FILENO) != 0 && (!refusal || *refusal == 0) &&
           (!terminal || std::string_view(terminal) != "dumb");
  }();
  return shows;
}

struct Extent {
  std::size_t bytes = 0, columns = 0;
};

// The longest start of `text` that takes at most `room` columns.
Extent fitting_start(std::string_view text, std::size_t room) {
  Extent taken;
  while (taken.bytes < text.size()) {
    Extent letter{1, 1};
    if ((text[taken.bytes] & 0x80) != 0) {
      while (taken.bytes + letter.bytes < text.size() &&
             (text[taken.bytes + letter.bytes] & 0xc0) == 0x80) {
        ++letter.bytes;
      }
      wchar_t wide = L' ';
      std::mbstate_t state{};
      std::mbrtowc(&wide, &text[taken.bytes], letter.bytes, &state);
      letter.columns = std::abs(::wcwidth(wide));
    }
    if (taken.columns + letter.columns > room) break;
    taken = {taken.bytes + letter.bytes, taken.columns + letter.columns};
  }
  return taken;
}

std::size_t display_width(std::string_view text) { return fitting_start(text, text.npos).columns; }

// Keeps at most `tail` columns of the end.
std::string cut(std::string_view text, std::size_t width, std::size_t tail) {
  const std::size_t whole = display_width(text);
  if (whole <= width) return std::string(text);
  const std::string_view end = text.substr(fitting_start(text, whole - tail).bytes);
  const std::size_t room = width - std::min(width, display_width(end) + 1);
  return fmt::format("{}…{}", text.substr(0, fitting_start(text, room).bytes), end);
}

bool is_right_aligned(char alignment) { return alignment == 'r' || alignment == 'R'; }

void report(std::string_view label, std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("ckpt: {}: {}\n", label, printable(message)).c_str(), stderr);
}

std::string scaled(double amount, double base, std::span<const char* const> units) {
  std::size_t unit = 0;
  for (amount /= base; amount >= base - 0.05; ++unit) amount /= base;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace

void print_line(std::string_view line, Style style) {
  constexpr std::array kCodes{"", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\x1b[33m"};
  const bool styled = style != Style::plain && shows_colour();
  if (styled) std::fputs(kCodes[static_cast<std::size_t>(style)], stdout);
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputs(styled ? "\x1b[0m\n" : "\n", stdout);
}

std::size_t print_wrapped(std::string_view text, Style style, std::string_view indent) {
  const std::string escaped = printable(text);
  const std::size_t width = std::max(screen_width(), kNarrowestWidth);
  std::string_view rest = escaped, lead;
  std::size_t lines = 0;
  do {
    ++lines;
    std::size_t end = fitting_start(rest, width - lead.size()).bytes;
    const std::size_t space = rest.rfind(' ', end);
    if (end < rest.size() && space != rest.npos && space > end / 2) end = space;
    print_line(fmt::format("{}{}", lead, rest.substr(0, end)), style);
    rest.remove_prefix(std::min(rest.find_first_not_of(' ', end), rest.size()));
    lead = indent.substr(0, width / 2);
  } while (!rest.empty());
  return lines;
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Error(ErrorKind::io, "cannot write to standard output");
  }
}

void report_error(std::string_view message) { report("error", message); }
void report_failure(const Error& error) { report_error(error.what() + suggest_file(error)); }
void report_warning(std::string_view message) { report("warning", message); }

std::size_t screen_height() {
  const std::size_t rows = window().ws_row;
  // The prompt takes a line too.
  return (rows > 0 ? std::max(rows, kLeastHeight) : kUsualHeight) - 1;
}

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

void Table::add_row(std::vector<std::string> cells, Style style) {
  cells.resize(alignment_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back({std::move(cells), style});
}

std::vector<std::size_t> Table::fitted_widths(std::size_t indent) const {
  std::vector<std::size_t> widths(alignment_.size());
  for (std::size_t i = 0; i < widths.size(); ++i) {
    for (const Row& row : rows_) widths[i] = std::max(widths[i], display_width(row.cells[i]));
    if (widths[i] > 0 && i < titles_.size()) widths[i] = std::max(widths[i], titles_[i].size());
  }
  const auto capped = [&](std::size_t i, std::size_t cap) {
    return is_right_aligned(alignment_[i]) ? widths[i] : std::min(widths[i], cap);
  };
  const auto fits = [&](std::size_t cap) {
    std::size_t total = indent;
    for (std::size_t i = 0; i < widths.size(); ++i)
      total += widths[i] > 0 ? capped(i, cap) + kGap : 0;
    return total <= kGap || total - kGap <= screen_width();
  };
  for (std::size_t i = widths.size(); i-- > 0 && !fits(kComfortableWidth);) {
    if (alignment_[i] == 'L' || alignment_[i] == 'R') widths[i] = 0;
  }
  std::size_t cap = std::min(std::ranges::max(widths), screen_width());
  while (cap > kNarrowestWidth && !fits(cap)) --cap;
  for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = capped(i, cap);
  return widths;
}

void Table::print(std::string_view indent) const {
  if (rows_.empty()) return;
  const std::vector<std::size_t> widths = fitted_widths(indent.size());
  const auto print_row = [&](const std::vector<std::string>& cells, Style style) {
    std::string line(indent);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string cell = cut(cells[i], widths[i], alignment_[i] == 't' ? 0 : widths[i] / 2);
      const std::string padding(widths[i] - std::min(widths[i], display_width(cell)), ' ');
      line += is_right_aligned(alignment_[i]) ? padding + cell : cell + padding;
      line.append(kGap, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(cut(line, screen_width(), 0), style);
  };
  if (!titles_.empty()) print_row(titles_, Style::dim);
  for (const Row& row : rows_) print_row(row.cells, row.style);
}

}  // namespace ckpt::cli
