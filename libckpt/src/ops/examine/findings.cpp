#include "ops/examine/findings.h"

#include <ckpt/recover.h>
#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "ops/examine/nodes.h"

namespace ckpt::examine {
namespace {

// Less waste than this is not worth a word.
constexpr std::uint64_t kNotableWaste = 1024;

using Findings = std::vector<Finding>;

// What the format recorded, for a tensor that has not been read.
bool is_recorded_as(const Item& item, Finiteness worst) {
  const std::optional<Summary> summary = item.tensor()->source->summary();
  return summary && summary->dtype == item.tensor()->dtype && summary->finiteness == worst;
}

void find_nan(const Item& item, Findings& out) {
  if (item.statistics && item.statistics->nan > 0) {
    out.push_back(
        {"nan", item.path,
         fmt::format("NaN in {} of {} values", item.statistics->nan, item.statistics->count())});
  } else if (!item.statistics && is_recorded_as(item, Finiteness::has_nan)) {
    out.push_back({"nan", item.path, "holds NaN"});
  }
}

void find_infinity(const Item& item, Findings& out) {
  // A best score starts out as infinity.
  if (item.section->role == Role::callback) return;
  if (item.statistics && item.statistics->infinite > 0) {
    out.push_back({"infinity", item.path,
                   fmt::format("infinity in {} of {} values", item.statistics->infinite,
                               item.statistics->count())});
  } else if (!item.statistics && is_recorded_as(item, Finiteness::has_infinity)) {
    out.push_back({"infinity", item.path, "holds infinity"});
  }
}

bool is_all_zero(const Item& item) {
  return item.statistics && item.statistics->zeros == item.statistics->count();
}

void find_zero_weights(const Item& item, Findings& out) {
  const std::string_view word = last_word(item.path);
  const bool starts_at_zero = word.find("bias") != word.npos || word == "beta";
  if (item.parameters > 1 && !starts_at_zero && is_all_zero(item)) {
    out.push_back({"all_zero", item.path, "weights that are all zero"});
  }
}

void find_large_storage(const Item& item, Findings& out) {
  const std::uint64_t size = item.tensor()->source->size();
  const std::uint64_t stored = item.tensor()->source->stored_size();
  if (stored / 2 < size || stored - size < kNotableWaste) return;
  out.push_back({"large_storage", item.path,
                 fmt::format("a view of {} bytes that drags a storage of {} into the file; clone() "
                             "it before saving, or convert the file",
                             size, stored)});
}

void find_empty_averages(const Anatomy& anatomy, std::span<const Item> items,
                         const Selection& selection, Findings& out) {
  std::unordered_set<const Section*> all_zero, filled, never_updated;
  for (const Item& item : items) {
    if (item.section->role != Role::average) continue;
    if (item.parameters > 0) (is_all_zero(item) ? all_zero : filled).insert(item.section);
    if (last_word(item.path) == "n_averaged" && is_all_zero(item))
      never_updated.insert(item.section);
  }
  for (const Section& section : anatomy.sections()) {
    if (section.role != Role::average || !selection.contains(section.path)) continue;
    const auto report = [&](std::string_view why) {
      out.push_back({"empty_average", join_path(section.path, section.key_prefix),
                     fmt::format("an empty EMA: {}", why)});
    };
    if (!holds_tensors(section.node)) {
      report("it holds no tensors");
    } else if (never_updated.contains(&section)) {
      report("it was never updated");
    } else if (all_zero.contains(&section) && !filled.contains(&section)) {
      report("its weights are all zero");
    }
  }
}

void find_losses(const Map& metadata, const Selection& selection, Findings& out) {
  const Node* recovered = metadata.find(kRecoveredKey);
  if (!recovered) return;
  const Node *lost = recovered->find("lost"), *is_whole = recovered->find("tree_is_whole");
  if (is_whole && *is_whole == false) {
    out.push_back({"lost", "", "`ckpt recover` could not save the end of the tree"});
  }
  if (!lost || !lost->has_items()) return;
  for (const Node& path : lost->items()) {
    if (!path.is(Kind::text) || !selection.contains(path.as_text())) continue;
    out.push_back({"lost", path.as_text(), "`ckpt recover` could not save it"});
  }
}

}  // namespace

std::vector<Finding> list_findings(const Map& metadata, const Anatomy& anatomy,
                                   std::span<const Item> items, const Slots& slots,
                                   const Selection& selection) {
  Findings found;
  const auto search_tensors = [&](void (*find)(const Item&, Findings&)) {
    for (const Item& item : items) {
      if (item.own_bytes() > 0) find(item, found);
    }
  };
  find_losses(metadata, selection, found);
  search_tensors(find_nan);
  search_tensors(find_infinity);
  search_tensors(find_zero_weights);
  for (const auto& [path, slot] : slots) {
    if (slot.misfit.empty() || !selection.contains(path)) continue;
    found.push_back(
        {"orphan_state", path, "optimizer state that fits no parameter: " + slot.misfit});
  }
  find_empty_averages(anatomy, items, selection, found);
  search_tensors(find_large_storage);
  return found;
}

}  // namespace ckpt::examine
