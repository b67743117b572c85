#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "diff.h"
#include "figures.h"
#include "outline.h"
#include "table.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kValueWidth = 40;
constexpr std::size_t kLongestText = 1 << 20;
constexpr std::size_t kMostMovers = 11;
// A blank line and a title.
constexpr std::size_t kBlockOverhead = 2;

using Pairs = std::vector<const Pair*>;
using Cells = std::vector<std::string>;

// A part of the summary. `add_rows` may take at most the lines that it is given.
struct Block {
  std::string alignment;
  Cells titles;
  std::size_t lines;
  std::function<void(Table&, std::size_t)> add_rows;
};

template <class Test>
Pairs pairs_where(const Comparison& comparison, const Test& test) {
  Pairs found;
  for (const Pair& pair : comparison.diff.pairs) {
    if (test(pair)) found.push_back(&pair);
  }
  return found;
}

bool has_moved(const Pair& pair) { return pair.distance && pair.distance->beyond_tolerance > 0; }

std::string label_of(const std::string& path) {
  return path.empty() ? "(root)" : without_arguments(path);
}

// One row for each of `count` things, or as many as fit and a row for the rest.
Block listing(std::string alignment, Cells titles, std::size_t count,
              std::function<void(Table&, std::size_t)> add_row) {
  return {std::move(alignment), std::move(titles), count,
          [count, add_row = std::move(add_row)](Table& table, std::size_t lines) {
            const std::size_t shown = lines < count ? std::max<std::size_t>(lines, 2) - 1 : count;
            for (std::size_t i = 0; i < shown; ++i) add_row(table, i);
            if (shown < count)
              table.add_row({fmt::format("  … {} more", count - shown)}, Style::dim);
          }};
}

Block sections_block(const Comparison& comparison) {
  struct Tally {
    std::string path;
    std::map<Change, std::size_t> tensors{};
    std::uint64_t count = 0, changed = 0;
    double max_abs = 0;
  };
  std::vector<Tally> tallies;
  std::map<std::string, std::size_t> positions;
  for (const Pair* pair : pairs_where(comparison, std::mem_fn(&Pair::has_tensor))) {
    const Section& section = comparison.section_of(*pair);
    const auto [entry, is_new] =
        positions.try_emplace(join_path(section.path, section.key_prefix), tallies.size());
    Tally& tally = is_new ? tallies.emplace_back(Tally{entry->first}) : tallies[entry->second];
    const bool is_paired = pair->change != Change::added && pair->change != Change::removed;
    ++tally.tensors[is_paired && pair->change != Change::same ? Change::changed : pair->change];
    if (!pair->distance) continue;
    tally.count += pair->distance->count;
    tally.changed += pair->distance->changed;
    tally.max_abs = std::fmax(tally.max_abs, pair->distance->max_abs);
  }
  return listing(
      "lrrrrRR",
      {"tensors by section", "same", "changed", "added", "removed", "elements", "max abs"},
      tallies.size(), [tallies](Table& table, std::size_t i) {
        const Tally& tally = tallies[i];
        Cells cells{"  " + label_of(tally.path)};
        for (const Change change :
             {Change::same, Change::changed, Change::added, Change::removed}) {
          cells.push_back(tally.tensors.contains(change) ? std::to_string(tally.tensors.at(change))
                                                         : "");
        }
        if (tally.changed > 0) {
          cells.insert(cells.end(),
                       {percentage(tally.changed, tally.count), figure(tally.max_abs)});
        }
        table.add_row(std::move(cells));
      });
}

Block renamings_block(const std::vector<Renaming>& renamings) {
  return listing("lt", {"names"}, renamings.size(), [&renamings](Table& table, std::size_t i) {
    const auto& [naming, from, to, count] = renamings[i];
    if (naming == Naming::wrapped) {
      const auto side = [](const std::string& wrapper, char name) {
        return wrapper.empty() ? "" : fmt::format("{} in {}", wrapper, name);
      };
      table.add_row({fmt::format("  {}{}{}", side(from, 'A'),
                                 from.empty() || to.empty() ? "" : ", ", side(to, 'B')),
                     "wrapper ignored on " + counted(count, "key")});
    } else if (from == to) {
      table.add_row({fmt::format("  {}*", from), counted(count, "key") + " nested differently"},
                    Style::yellow);
    } else {
      const char* rest = count > 1 ? "*" : "";
      table.add_row(
          {fmt::format("  {}{} → {}{}", from, rest, to, rest), counted(count, "key") + " renamed"},
          Style::yellow);
    }
  });
}

// Long values that start alike, such as paths, are shown from just before where they part.
std::string describe_late_change(const Pair& pair) {
  const std::string a = repr(pair.a, kLongestText), b = repr(pair.b, kLongestText);
  std::size_t start = std::ranges::mismatch(a, b).in1 - a.begin();
  start -= std::min(start, kValueWidth / 3);
  while (start > 0 && (a[start] & 0xc0) == 0x80) --start;
  const auto excerpt = [&](const std::string& text) {
    std::size_t end = std::min(text.size(), start + kValueWidth);
    while ((text[end] & 0xc0) == 0x80) ++end;
    return fmt::format("{}{}{}", start > 0 ? "..." : "", text.substr(start, end - start),
                       end < text.size() ? "..." : "");
  };
  return excerpt(a) + " → " + excerpt(b);
}

std::string describe_change(const Pair& pair) {
  if (pair.change == Change::removed) return repr(pair.a, kValueWidth);
  if (pair.change == Change::added || pair.change == Change::same) return repr(pair.b, kValueWidth);
  const std::string a = repr(pair.a, kValueWidth), b = repr(pair.b, kValueWidth);
  return a == b ? describe_late_change(pair) : fmt::format("{} → {}", a, b);
}

// Repeated layers are folded, and groups stand for what does not fit.
Block outline_block(std::string title, const Pairs& pairs, Style style, bool all) {
  std::vector<Outline::Entry> entries;
  for (const Pair* pair : pairs) entries.push_back({pair->path_b, describe_change(*pair), 1});
  const Outline outline(entries, !all);
  return {"lt", {std::move(title)}, outline.rows().size(), [=](Table& table, std::size_t lines) {
            for (const auto& [label, members, is_group] : outline.rows(lines)) {
              std::string text =
                  is_group ? counted(members.size(), "key") : entries[members[0]].signature;
              if (!is_group && members.size() > 1) text += fmt::format(" ×{}", members.size());
              table.add_row({"  " + label_of(label), text}, style);
            }
          }};
}

// What a person set comes before what training keeps counting.
int dullness(Role role) {
  switch (role) {
    case Role::hyperparameters: return 0;
    case Role::progress: return 2;
    case Role::rng: return 3;
    default: return 1;
  }
}

Block values_block(const Comparison& comparison) {
  Pairs pairs = pairs_where(comparison, [](const Pair& pair) {
    return pair.change == Change::changed && !pair.distance;
  });
  std::ranges::stable_sort(
      pairs, {}, [&](const Pair* pair) { return dullness(comparison.section_of(*pair).role); });
  return listing("lt", {"changed values"}, pairs.size(), [pairs](Table& table, std::size_t i) {
    table.add_row({"  " + label_of(pairs[i]->path_b), describe_change(*pairs[i])});
  });
}

Block distances_block(std::string title, const Pairs& pairs) {
  return listing(
      "lrrrRRr", {std::move(title), "elements", "max abs", "rel. L2", "cosine", "ULPs", "NaN/inf"},
      pairs.size(), [pairs](Table& table, std::size_t i) {
        const Distance& distance = *pairs[i]->distance;
        table.add_row(
            {"  " + label_of(pairs[i]->path_b), percentage(distance.changed, distance.count),
             figure(distance.max_abs), figure(distance.relative_l2),
             std::isnan(distance.cosine) ? "" : fmt::format("{:.6f}", distance.cosine),
             figure(distance.max_ulps),
             distance.non_finite > 0 ? human_count(distance.non_finite) : ""},
            distance.non_finite > 0 ? Style::red
            : distance.changed == 0 ? Style::dim
                                    : Style::plain);
      });
}

// NaN first, and then weights, because an optimizer's moments always move more.
Block movers_block(const Comparison& comparison) {
  Pairs pairs = pairs_where(comparison, has_moved);
  std::vector<std::pair<std::tuple<bool, bool, double>, const Pair*>> ranked;
  for (const Pair* pair : pairs) {
    const bool is_weight =
        comparison.section_of(*pair).holds_weights() && pair->distance->count > 1;
    ranked.push_back(
        {{pair->distance->non_finite > 0, is_weight, std::fmax(pair->distance->relative_l2, 0)},
         pair});
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
  std::ranges::transform(ranked, pairs.begin(), [](const auto& entry) { return entry.second; });
  return distances_block("largest movers", pairs);
}

std::vector<Block> blocks_of(const Comparison& comparison, bool all) {
  const auto with = [&](Change change) {
    return pairs_where(comparison, [&](const Pair& pair) { return pair.change == change; });
  };
  std::vector<Block> blocks{renamings_block(comparison.diff.renamings)};
  if (!comparison.diff.differs() && !all) return blocks;
  blocks.insert(blocks.begin(), sections_block(comparison));
  blocks.push_back(outline_block("removed", with(Change::removed), Style::red, all));
  blocks.push_back(outline_block("added", with(Change::added), Style::green, all));
  blocks.push_back(outline_block("changed shape", with(Change::shape), Style::yellow, all));
  blocks.push_back(outline_block("changed dtype", with(Change::dtype), Style::yellow, all));
  blocks.push_back(values_block(comparison));
  if (all) {
    Pairs measured =
        pairs_where(comparison, [](const Pair& pair) { return pair.distance.has_value(); });
    std::ranges::stable_sort(measured, natural_less, &Pair::path_b);
    blocks.push_back(distances_block("tensors", measured));
    return blocks;
  }
  Block& movers = blocks.emplace_back(movers_block(comparison));
  movers.lines = std::min(movers.lines, kMostMovers);
  if (std::ranges::any_of(comparison.diff.pairs, has_moved)) {
    const auto is_unmoved = [&](const Pair& pair) {
      return pair.has_tensor() && pair.change == Change::same &&
             comparison.section_of(pair).holds_weights();
    };
    blocks.push_back(
        outline_block("did not move", pairs_where(comparison, is_unmoved), Style::plain, all));
  }
  return blocks;
}

std::size_t print_operand(char letter, const Operand& operand) {
  std::vector<std::string> notes{std::string(name(operand.checkpoint.format))};
  if (operand.anatomy.step()) notes.push_back(fmt::format("step {}", *operand.anatomy.step()));
  if (!operand.subtree.empty()) notes.push_back("only " + operand.subtree);
  return print_wrapped(fmt::format("{}  {} ({})", letter, operand.name, fmt::join(notes, ", ")),
                       Style::bold, "   ");
}

void print_agreement(const Comparison& comparison) {
  std::optional<double> max_abs;
  for (const Pair& pair : comparison.diff.pairs) {
    if (pair.distance && pair.distance->changed > 0)
      max_abs = std::max(max_abs.value_or(0), pair.distance->max_abs);
  }
  print_line("");
  print_wrapped(
      fmt::format("no differences in {}{}", counted(comparison.diff.pairs.size(), "tensor"),
                  max_abs ? " beyond the tolerance; the largest is " + figure(*max_abs) : ""),
      Style::green);
}

}  // namespace

void print_summary(const Comparison& comparison, bool all) {
  std::size_t fixed = print_operand('A', comparison.a);
  fixed += print_operand('B', comparison.b);
  std::vector<Block> blocks = blocks_of(comparison, all);
  std::erase_if(blocks, [](const Block& block) { return block.lines == 0; });
  if (!all) {
    std::vector<std::size_t*> needs;
    needs.reserve(blocks.size());
    for (Block& block : blocks) needs.push_back(&block.lines);
    fixed += kBlockOverhead * blocks.size();
    share_lines(needs, std::max(screen_height(), fixed + 2 * blocks.size()) - fixed);
  }
  for (const Block& block : blocks) {
    Table table(block.alignment);
    table.set_titles(block.titles);
    block.add_rows(table, block.lines);
    print_line("");
    table.print();
  }
  if (!comparison.diff.differs()) print_agreement(comparison);
}

}  // namespace ckpt::cli
