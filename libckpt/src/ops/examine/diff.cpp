#include <ckpt/diff.h>

#include <algorithm>
#include <array>
#include <map>

#include "ops/examine/distance.h"
#include "ops/examine/pairing.h"
#include "ops/examine/values.h"

namespace ckpt {
namespace {

bool is_comparable(const Tensor& a, const Tensor& b) {
  if (!a.source || !b.source) return false;
  return a.dtype == b.dtype || (examine::holds_numbers(a) && examine::holds_numbers(b) &&
                                examine::count_values(a) == examine::count_values(b));
}

bool is_known_equal(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype) return false;
  const std::optional<Summary> left = a.source->summary(), right = b.source->summary();
  return a.source == b.source || (left && right && left->digest == right->digest);
}

void compare_tensors(std::vector<Pair>& pairs, const DiffOptions& options) {
  std::vector<Pair*> unsettled;
  for (Pair& pair : pairs) {
    if (!pair.a.is(Kind::tensor) || !pair.b.is(Kind::tensor)) continue;
    const Tensor &a = pair.a.tensor(), &b = pair.b.tensor();
    if (!a.source != !b.source) pair.change = Change::changed;
    if (a.dtype != b.dtype) pair.change = Change::dtype;
    if (a.shape != b.shape) pair.change = Change::shape;
    if (a.shape != b.shape || !is_comparable(a, b)) continue;
    if (is_known_equal(a, b)) {
      pair.distance =
          Distance{.count = examine::holds_numbers(a) ? examine::count_values(a) : a.byte_size()};
    } else {
      unsettled.push_back(&pair);
    }
  }
  examine::measure_distances(unsettled, options);
  for (Pair* pair : unsettled) {
    if (pair->change == Change::same && pair->distance->beyond_tolerance > 0)
      pair->change = Change::changed;
  }
}

bool is_separator(char letter) { return letter == '.' || letter == '/'; }

// Drops the whole names that both end with, and for a wrapper also those that both start with.
std::pair<std::string_view, std::string_view> differing_parts(const Pair& pair) {
  std::string_view a = pair.path_a, b = pair.path_b;
  const auto alike = [](char x, char y) { return x == y || (is_separator(x) && is_separator(y)); };
  const auto starts_name = [](std::string_view path, std::size_t tail) {
    return tail == path.size() || is_separator(path[path.size() - tail - 1]);
  };
  std::size_t tail =
      std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(), alike).first - a.rbegin();
  while (tail > 0 && !(starts_name(a, tail) && starts_name(b, tail))) --tail;
  a.remove_suffix(tail);
  b.remove_suffix(tail);
  if (pair.naming != Naming::wrapped) return {a, b};
  std::size_t head = std::ranges::mismatch(a, b).in1 - a.begin();
  while (head > 0 && !is_separator(a[head - 1])) --head;
  return {a.substr(head), b.substr(head)};
}

std::vector<Renaming> summarise_renamings(const std::vector<Pair>& pairs) {
  std::vector<Renaming> renamings;
  std::map<std::tuple<Naming, std::string_view, std::string_view>, std::size_t> positions;
  for (const Pair& pair : pairs) {
    if (pair.naming == Naming::same) continue;
    const auto [from, to] = differing_parts(pair);
    const auto [entry, is_new] = positions.try_emplace({pair.naming, from, to}, renamings.size());
    // A key that is renamed alone is given whole.
    if (is_new) renamings.push_back({pair.naming, pair.path_a, pair.path_b});
    Renaming& renaming = renamings[entry->second];
    if (++renaming.count > 1 || pair.naming == Naming::wrapped) {
      renaming.from = from;
      renaming.to = to;
    }
  }
  return renamings;
}

}  // namespace

std::string_view name(Change change) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"same", "changed", "dtype", "shape", "added", "removed"});
  return kNames[static_cast<std::size_t>(change)];
}

bool Diff::differs() const { return std::ranges::any_of(pairs, &Pair::differs); }

Diff diff(const Node& a, const Node& b, const DiffOptions& options) {
  std::vector<Pair> pairs = examine::pair_leaves(a, b, options);
  compare_tensors(pairs, options);
  std::vector<Renaming> renamings = summarise_renamings(pairs);
  return {std::move(pairs), std::move(renamings)};
}

}  // namespace ckpt
