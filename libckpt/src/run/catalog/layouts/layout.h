// A layout is how one framework names and groups its checkpoints, and where it records the best.
// docs/retention.md says against what each was confirmed.
#pragma once

#include <ckpt/run.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "run/catalog/folder.h"
#include "run/catalog/names.h"

namespace ckpt::catalog {

// In Claim::order, it comes after every step.
inline constexpr std::int64_t kNoStep = INT64_MAX;
// Of two whole checkpoints, one may be a little smaller through compression or short integers.
inline constexpr double kLeastShare = 0.95;

// What a layout makes of one item.
struct Claim {
  // The name of its series; empty for a named file, which belongs to none.
  std::string series{};
  // Its place in the series.
  Counters order{};
  // By default the last of `order`, or else what the file says.
  std::optional<std::int64_t> step{};
  Metrics metrics{};
  // Parts with the same series and order are one checkpoint.
  bool is_part = false;
  std::int64_t part_count = 0;  // If the name tells.
  // Its format is not one that we read, and that is no sign of damage.
  bool opaque = false;
  // Why its save cannot have finished, if so.
  std::string unfinished{};
};

struct Layout {
  std::string_view name;
  std::function<std::optional<Claim>(const Item&)> claim;
  // Adds what only the whole series, or files beside it, can tell.
  std::function<void(Series&)> annotate{};
  // Otherwise it is only named, and what it claims is left alone.
  bool confirmed = true;
};

// Those that the folder shows signs of. An item belongs to the first that claims it. They refer to
// both arguments.
std::vector<Layout> layouts_of(const Folder& folder, const std::string& pattern);

// Each of these gives nothing if the folder shows no sign of it.
std::optional<Layout> ours(const Folder& folder);
std::optional<Layout> lightning(const Folder& folder);
std::optional<Layout> trainer(const Folder& folder);
std::optional<Layout> burn(const Folder& folder);
std::optional<Layout> deepspeed(const Folder& folder);
std::optional<Layout> megatron(const Folder& folder);
std::optional<Layout> orbax(const Folder& folder);
std::optional<Layout> distributed(const Folder& folder);
std::optional<Layout> timm(const Folder& folder);
std::optional<Layout> fairseq(const Folder& folder);
std::optional<Layout> ignite(const Folder& folder);
// These take what the others leave.
Layout by_pattern(const Folder& folder, const std::string& pattern);
Layout numbered(const Folder& folder);

// A place in a series if the name has counters, and otherwise a named file.
Claim claim_by_name(const ParsedName& name);
Claim claim_by_name(std::string_view name);
// Makes the entry unfinished, unless it is worse already.
void mark_unfinished(RunEntry& entry, std::string problem);

// Where nothing marks a checkpoint as whole, one that has less than `share` of the `amount` of
// those before it was cut short. A run may grow, so those after it count only while it is fresh.
// A run may shrink too: if it ends in several alike, they are whole, but the last larger one stays.
void mark_lesser(Series& series, const std::function<std::uint64_t(const RunEntry&)>& amount,
                 double share, std::string_view problem);

// Ranks by scores that `holders` hold. Where it is unclear which end is better, the best is in
// doubt.
void rank_by(const Metrics& scores, std::string_view holders, Series& series);
void rank_by_names(Series& series);

void read_lightning_state(const Node& root, Contents& contents);

}  // namespace ckpt::catalog
