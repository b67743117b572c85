#include "terminal.h"

#include <ckpt/error.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <limits>

#include "suggest.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kUsualHeight = 40, kLeastHeight = 24;

winsize window() {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size;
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

void report(std::string_view label, std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("ckpt: {}: {}\n", label, printable(message)).c_str(), stderr);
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

std::size_t display_width(std::string_view text) { return fitting_start(text, text.npos).columns; }

std::string cut(std::string_view text, std::size_t width, std::size_t tail) {
  const std::size_t whole = display_width(text);
  if (whole <= width) return std::string(text);
  const std::string_view end = text.substr(fitting_start(text, whole - tail).bytes);
  const std::size_t room = width - std::min(width, display_width(end) + 1);
  return fmt::format("{}…{}", text.substr(0, fitting_start(text, room).bytes), end);
}

}  // namespace ckpt::cli
