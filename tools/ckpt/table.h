#pragma once

#include <string>
#include <vector>

#include "terminal.h"

namespace ckpt::cli {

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
