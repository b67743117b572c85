#include "table.h"

#include <algorithm>

namespace ckpt::cli {
namespace {

constexpr std::size_t kGap = 2;
// Columns are left out before others are cut below this.
constexpr std::size_t kComfortableWidth = 24;

bool is_right_aligned(char alignment) { return alignment == 'r' || alignment == 'R'; }

}  // namespace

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
