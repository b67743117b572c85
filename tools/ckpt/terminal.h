// Results go to standard output; errors, warnings and progress go to standard error.
#pragma once

#include <ckpt/error.h>

#include <cstdint>
#include <string>
#include <string_view>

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
// The terminal's columns, or COLUMNS; without a limit if standard output is no terminal.
std::size_t screen_width();
// Text is never fitted into fewer columns.
inline constexpr std::size_t kNarrowestWidth = 6;

// The columns that escaped text takes.
std::size_t display_width(std::string_view text);
// `text` in `width` columns, with "…" before at most `tail` columns of its end.
std::string cut(std::string_view text, std::size_t width, std::size_t tail);

}  // namespace ckpt::cli
