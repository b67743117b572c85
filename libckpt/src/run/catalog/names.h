// What the name of a checkpoint says. A number in it may be a step, a score, the number of a shard
// or something else entirely, and the word before it tells which.
#pragma once

#include <ckpt/run.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::catalog {

using Counters = std::vector<std::int64_t>;

struct ParsedName {
  // With '*' for each counter, score and part number: "epoch=*-val_loss=*.ckpt".
  std::string pattern{};
  // The epoch, the step and the like, in the name's order. None if it is unclear which they are.
  Counters counters{};
  Metrics scores{};
  bool is_part = false;         // One rank's or one shard's file.
  std::int64_t part_count = 0;  // From "-00001-of-00004".
};

struct NameOptions {
  // Metrics that a name may hold, beyond the usual ones.
  std::span<const std::string> monitored{};
  // Numbers that no word explains are counters, even if there are several.
  bool all_count = false;
};

ParsedName parse_name(std::string_view name, const NameOptions& options = {});

// ".pt", ".mpk.gz", ".pth.tar"; empty unless checkpoints are known to have it.
std::string_view extension_of(std::string_view name);
// The last component of a path that a framework recorded, perhaps on Windows.
std::string base_name(std::string_view path);
// "logs/" for "logs/step-5.pt".
std::string_view folder_of(std::string_view name);
std::string lower_case(std::string_view text);

// In any case. Words are runs of letters.
bool has_word(std::string_view name, std::string_view word);
// Whether it says "best", "last", "final" or the like, and so is no member of a series.
bool is_special(std::string_view name);
bool sounds_like_metric(std::string_view word);
// Which end is better, for a metric whose name leaves no doubt.
std::optional<Mode> customary_mode(std::string_view metric);
// Whether it says "step", "epoch", "model" or the like.
bool sounds_like_checkpoint(std::string_view name);

inline constexpr std::string_view kStep = "{step}";
// The numbers that stand for each "{step}" in `pattern`, where '*' is any text.
std::optional<Counters> match_name(std::string_view pattern, std::string_view name);

}  // namespace ckpt::catalog
