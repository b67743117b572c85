// Results go to standard output; errors, warnings and progress go to standard error.
#pragma once

#include <ckpt/error.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::cli {

enum class Style : std::uint8_t { plain, bold, dim, red, green, yellow };

// Prints `line` as it is: pass text from files through printable() first. Styles show only on a
// terminal, and never with NO_COLOR.
void print_line(std::string_view line, Style style = Style::plain);
// Escapes `text`, and breaks it at spaces to fit the terminal. Later lines start with `indent`.
// Returns the number of lines.
std::size_t print_wrapped(std::string_view text, Style style = Style::plain,
                          std::string_view indent = "  ");
// Throws if anything printed could not be written.
void flush_output();

// Both escape their text.
void report_error(std::string_view message);
void report_warning(std::string_view message);
// For a file that does not exist, it also suggests a similar one.
void report_failure(const Error& error);

// The lines that a summary may take.
std::size_t screen_height();

// "4.1 GiB"
std::string human_bytes(std::uint64_t bytes);
// "124.4 M"
std::string human_count(std::uint64_t count);
// "1 tensor", "2 tensors"
std::string counted(std::uint64_t count, std::string_view noun);
// Three significant digits; nothing for NaN.
std::string figure(double value);
// "12.5%". Only none is "0%", and only all is "100%".
std::string percentage(std::uint64_t part, std::uint64_t whole);
// A bar for each height from 0 to 1, and a space for NaN.
std::string bars(std::span<const double> heights);

// "layer2" comes before "layer10".
bool natural_less(const std::string& left, const std::string& right);

// Aligned columns that fit the terminal's width, or COLUMNS. Cells are escaped.
class Table {
 public:
  // One letter for each column. When room is short, columns are cut or left out:
  //   l  left-aligned, cut in the middle    r     right-aligned, never cut
  //   t  left-aligned, cut at the end       L, R  like l and r, but left out, the last one first
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void add_row(std::vector<std::string> cells, Style style = Style::plain);
  // A dim row in which the titles of empty columns are left out.
  void set_titles(std::vector<std::string> titles) { titles_ = std::move(titles); }
  void print(std::string_view indent = "") const;

 private:
  struct Row {
    std::vector<std::string> cells;
    Style style;
  };

  std::vector<std::size_t> fitted_widths(std::size_t indent) const;

  std::string alignment_;
  std::vector<std::string> titles_;
  std::vector<Row> rows_;
};

}  // namespace ckpt::cli
