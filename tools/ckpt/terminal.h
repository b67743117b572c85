// Results go to standard output; errors, warnings and progress go to standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::cli {

// Prints `line` as it is: pass text from files through printable() first.
void print_line(std::string_view line);
// Throws if anything printed could not be written.
void flush_output();

// Both escape their text.
void report_error(std::string_view message);
void report_warning(std::string_view message);

// "4.1 GiB"
std::string human_bytes(std::uint64_t bytes);
// "1 tensor", "2 tensors"
std::string counted(std::uint64_t count, std::string_view noun);

// Aligned columns. Cells are escaped.
class Table {
 public:
  // One letter for each column: 'l' for left-aligned, 'r' for right-aligned.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void add_row(std::vector<std::string> cells);
  void print(std::string_view indent = "") const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace ckpt::cli
