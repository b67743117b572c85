// Layouts in which the name of a file says all.
#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

// Settings, logs and data have these extensions too.
bool is_common(std::string_view extension) {
  return extension.starts_with(".json") || extension.starts_with(".bin") || extension == ".tar" ||
         extension.empty();
}

// Numbered files in such a folder are the pieces of one checkpoint.
bool is_one_checkpoint(const Folder& folder) {
  return is_among(kDistributedMarker, folder.hidden) || folder.has("__{step}_*") ||
         folder.has("*_rank_*_states.pt") || folder.has("random_states_{step}.pkl") ||
         (folder.has("rng_state*.pth") && folder.find("trainer_state.json"));
}

// They have a pointer file or a separate best file, and otherwise plain numbered files.
std::string_view framework_of(const Folder& folder) {
  if (folder.find("last_checkpoint")) {
    if (folder.has("model_{step}.pth")) return "maskrcnn-benchmark or detectron2";
    if (folder.has("epoch_{step}.pth") || folder.has("iter_{step}.pth")) return "mmengine";
  }
  return folder.has("*-epoch-{step}.pth") ? "PREFIX-epoch-N.pth" : "numbered files";
}

// "model_3_1500.pt" may have an epoch and a step, but also a step and a rank, or two sizes. These
// are the patterns whose files show the former: the last number rises with the first, and is
// their stored step, or a fixed number of steps to the epoch.
std::set<std::string> patterns_that_count(const Folder& folder) {
  constexpr std::size_t kFewestWitnesses = 3;
  constexpr std::int64_t kShortestEpoch = 10;
  using Witness = std::pair<Counters, const Item*>;
  std::map<std::string, std::vector<Witness>> by_pattern;
  for (const Item& item : folder.items) {
    if (!item.opened() || is_special(item.name)) continue;
    ParsedName name = parse_name(item.name, {.all_count = true});
    if (name.counters.size() == 2) by_pattern[name.pattern].emplace_back(name.counters, &item);
  }
  std::set<std::string> patterns;
  for (auto& [pattern, files] : by_pattern) {
    if (files.size() < kFewestWitnesses) continue;
    std::ranges::sort(files);
    const auto pace = [](const Witness& from, const Witness& to) {
      return static_cast<double>(to.first[1] - from.first[1]) /
             static_cast<double>(to.first[0] - from.first[0]);
    };
    const double usual = pace(files.front(), files.back());
    const auto is_odd = [&](const Witness& from, const Witness& to) {
      const Contents& contents = *to.second->contents;
      const bool by_epochs = (contents.resumable || has_word(pattern, "epoch")) &&
                             usual >= kShortestEpoch && pace(from, to) == usual;
      return to.first[1] <= from.first[1] || (contents.step != to.first[1] && !by_epochs);
    };
    const bool first_moves = files.front().first[0] != files.back().first[0];
    if (first_moves && std::ranges::adjacent_find(files, is_odd) == files.end())
      patterns.insert(pattern);
  }
  return patterns;
}

// Nothing says when a save of an unknown layout has ended, except its likeness to the one before.
void doubt_last(Series& series) {
  if (series.entries.size() < 2) return;
  RunEntry& last = series.entries.back();
  const RunEntry& before = series.entries[series.entries.size() - 2];
  const bool opens =
      last.condition == Condition::complete && last.files.size() == last.parts.size();
  if (!opens &&
      static_cast<double>(last.size()) < kLeastShare * static_cast<double>(before.size())) {
    mark_unfinished(last, "it is smaller than the one before it");
  }
}

std::optional<Claim> claim_if(const Item& item, std::string_view pattern, std::string series) {
  const std::optional<Counters> counters = match_name(pattern, item.name);
  if (!counters || !item.is_file()) return std::nullopt;
  return Claim{.series = std::move(series), .order = *counters};
}

}  // namespace

// "checkpoint-E.pth.tar" and "recovery-E-B.pth.tar". The best has a name of its own.
std::optional<Layout> timm(const Folder& folder) {
  if (!folder.find("last.pth.tar") && !folder.has("recovery-{step}-{step}.pth.tar")) {
    return std::nullopt;
  }
  const auto claim_of = [](const Item& item) {
    auto recovery = claim_if(item, "recovery-{step}-{step}.pth.tar", "recovery-*-*.pth.tar");
    if (!recovery) return claim_if(item, "checkpoint-{step}.pth.tar", "checkpoint-*.pth.tar");
    recovery->step = recovery->order[0];
    return recovery;
  };
  const auto annotate = [&folder](Series& series) {
    const Item* best = folder.find("model_best.pth.tar");
    if ((best && best->opened()) || !series.entries[0].metrics.contains("metric")) return;
    series.doubt = "model_best.pth.tar is missing or damaged, and timm does not record the mode";
  };
  return Layout{"timm", claim_of, annotate};
}

// "checkpointE.pt" and "checkpoint_E_UPDATES.pt", each perhaps in parts. The best has a name of its
// own.
std::optional<Layout> fairseq(const Folder& folder) {
  if (!folder.has("checkpoint_last*.pt") && !folder.has("checkpoint_best*.pt")) return std::nullopt;
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    std::optional<Claim> claim = claim_if(item, "checkpoint_{step}_{step}*.pt", "checkpoint_*_*");
    if (!claim) claim = claim_if(item, "checkpoint{step}*.pt", "checkpoint*");
    if (!claim || is_special(item.name)) return std::nullopt;
    const std::size_t digits = item.name.find_first_of("0123456789");
    std::size_t end = item.name.find_first_not_of("0123456789", digits);
    if (claim->order.size() == 2) end = item.name.find_first_not_of("0123456789", end + 1);
    const std::string suffix = item.name.substr(end);
    const ParsedName rest = parse_name(suffix);
    if (!rest.counters.empty() || !rest.scores.empty()) return std::nullopt;
    claim->is_part = rest.is_part || suffix.starts_with("-shared");
    claim->series += claim->is_part ? "-*.pt" : suffix;
    return claim;
  };
  return Layout{"fairseq", claim_of};
}

// "[PREFIX_]NAME[_STEP]_[METRIC=]SCORE.pt", with four decimals. The highest score is the best.
std::optional<Layout> ignite(const Folder& folder) {
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    const std::string stem = io::Path(item.name).stem();
    const bool has_four_decimals = io::Path(stem).extension().native().size() == 5;
    if (!item.is_file() || !has_four_decimals || !match_name("*_*{step}.{step}.pt", item.name)) {
      return std::nullopt;
    }
    const ParsedName name = parse_name(item.name);
    if (name.scores.size() != 1 || name.is_part) return std::nullopt;
    // Losses are negated for ignite, so a positive one is another program's.
    const auto& [metric, score] = *name.scores.begin();
    if (customary_mode(metric) == Mode::min && score > 0) return std::nullopt;
    Claim claim = claim_by_name(name);
    claim.series = name.pattern;
    return claim;
  };
  if (!folder.any([&](const Item& item) { return claim_of(item).has_value(); }))
    return std::nullopt;
  const auto annotate = [](Series& series) {
    const std::string name = base_name(series.entries[0].name);
    const auto [metric, first] = *parse_name(name).scores.begin();
    // ignite cannot have written such a name.
    if (metric != "score" && name.find(metric + '=') == name.npos) return rank_by_names(series);
    series.goals = {{metric, Mode::max}};
    // What falls towards zero may be another program's loss.
    const double last = parse_name(base_name(series.entries.back().name)).scores[metric];
    if (!customary_mode(metric) && last > 0 && last < first)
      series.goals.push_back({metric, Mode::min});
  };
  return Layout{"ignite", claim_of, annotate};
}

Layout by_pattern(const Folder& folder, const std::string& pattern) {
  const bool any_opens =
      folder.any([&](const Item& item) { return item.opened() && match_name(pattern, item.name); });
  const auto claim_of = [&pattern, any_opens](const Item& item) -> std::optional<Claim> {
    const std::optional<Counters> counters = match_name(pattern, item.name);
    if (!counters || (!item.is_file() && !item.is_directory())) return std::nullopt;
    // Among files that open, one that does not is damaged or something else.
    const bool foreign =
        item.is_file() && (extension_of(item.name).empty() || item.contents->unknown_format);
    return Claim{.series = pattern,
                 .order = *counters,
                 .metrics = parse_name(item.name).scores,
                 .is_part = true,
                 .opaque = foreign && !any_opens};
  };
  return {"--pattern", claim_of, doubt_last};
}

Layout numbered(const Folder& folder) {
  const bool all_named = is_one_checkpoint(folder);
  std::vector<std::string> sharded, readable;
  for (const Item& item : folder.items) {
    if (item.opened()) add_new(readable, {std::string(extension_of(item.name))});
    if (item.name.ends_with(".index.json")) {
      add_new(sharded, {io::Path(item.name).stem().stem().extension()});
    }
  }
  // Numbered data is taken for checkpoints only in the folder that was named, if it has no others.
  const bool is_choosy = !folder.prefix.empty() || folder.any([](const Item& item) {
    return item.opened() && item.contents->from_training;
  });
  const auto claim_of =
      [=, counting = patterns_that_count(folder)](const Item& item) -> std::optional<Claim> {
    if (!item.is_file() || !item.contents) return std::nullopt;
    const std::string_view extension = extension_of(item.name);
    const bool is_like_others = item.is_damaged() && is_among(extension, readable);
    if (is_common(extension) && !item.opened() && !is_like_others) return std::nullopt;
    if (all_named || is_among(extension, sharded) || is_special(item.name)) return Claim{};
    const ParsedName loose = parse_name(item.name, {.all_count = true});
    Claim claim = claim_by_name(counting.contains(loose.pattern) ? loose : parse_name(item.name));
    const bool like_data =
        item.opened() && !item.contents->from_training && !sounds_like_checkpoint(item.name);
    if (is_choosy && like_data && !claim.series.empty()) return std::nullopt;
    return claim;
  };
  return {framework_of(folder), claim_of, rank_by_names};
}

}  // namespace ckpt::catalog
