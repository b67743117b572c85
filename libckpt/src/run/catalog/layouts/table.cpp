#include <algorithm>
#include <array>

#include "core/fail.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/trash.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

// Layouts that we can name but have not confirmed.
struct Stranger {
  std::string_view name;
  std::string_view sign;
  std::string_view claimed;
};

constexpr auto kStrangers = std::to_array<Stranger>({
    {"Keras", "*{step}*.keras", "*.keras"},
    {"Keras", "*{step}*.h5", "*.h5"},
    {"Keras", "*{step}*.hdf5", "*.hdf5"},
    {"TensorFlow", "*-{step}.index", "*-{step}.index"},
    {"NeMo", "*--*-last*", "*--*"},
    {"NeMo", "*--*-unfinished", "*--*"},
});

constexpr std::array kFrameworks{lightning, trainer,     burn, deepspeed, megatron,
                                 orbax,     distributed, timm, fairseq,   ignite};

void add_strangers(const Folder& folder, std::vector<Layout>& layouts) {
  for (const Stranger& stranger : kStrangers) {
    if (!folder.has(stranger.sign)) continue;
    const auto claim = [&stranger](const Item& item) {
      return match_name(stranger.claimed, item.name) ? std::optional(Claim{}) : std::nullopt;
    };
    layouts.push_back({.name = stranger.name, .claim = claim, .confirmed = false});
  }
}

Layout unknown_directories() {
  const auto claim = [](const Item& item) -> std::optional<Claim> {
    const auto has_tensors = [](const std::string& child) {
      return !extension_of(child).empty() && extension_of(child) != ".json";
    };
    const auto is_numbered = [](const std::string& name) {
      return !claim_by_name(name).series.empty();
    };
    // With numbered files in it, it is more likely a run.
    if (!std::ranges::any_of(item.children, has_tensors) || !is_numbered(item.name) ||
        std::ranges::any_of(item.children, is_numbered)) {
      return std::nullopt;
    }
    return Claim{};
  };
  return {.name = "an unknown framework", .claim = claim, .confirmed = false};
}

}  // namespace

std::vector<Layout> layouts_of(const Folder& folder, const std::string& pattern) {
  std::vector<Layout> layouts;
  const auto add = [&](std::optional<Layout> layout) {
    if (layout) layouts.push_back(std::move(*layout));
  };
  add(ours(folder));
  if (pattern.empty()) add_strangers(folder, layouts);
  for (const auto framework : kFrameworks) add(framework(folder));
  add(pattern.empty() ? unknown_directories() : by_pattern(folder, pattern));
  add(numbered(folder));
  return layouts;
}

Claim claim_by_name(const ParsedName& name) {
  return {.series = name.counters.empty() ? "" : name.pattern,
          .order = name.counters,
          .metrics = name.scores,
          .is_part = name.is_part && !name.counters.empty(),
          .part_count = name.part_count};
}

Claim claim_by_name(std::string_view name) {
  return is_special(name) ? Claim{} : claim_by_name(parse_name(name));
}

void mark_unfinished(RunEntry& entry, std::string problem) {
  if (!entry.usable()) return;
  entry.condition = Condition::unfinished;
  entry.problem = std::move(problem);
}

void mark_lesser(Series& series, const std::function<std::uint64_t(const RunEntry&)>& amount,
                 double share, std::string_view problem) {
  std::vector<RunEntry*> entries;
  for (RunEntry& entry : series.entries) {
    if (!entry.named) entries.push_back(&entry);
  }
  const auto is_less = [&](const RunEntry* entry, const RunEntry* other) {
    return other &&
           static_cast<double>(amount(*entry)) < share * static_cast<double>(amount(*other));
  };
  const auto mark_stretch = [&](auto first, auto last) {
    if (first == last) return;
    const Time fresh = Time::clock::now() - kSurelyAbandoned;
    const RunEntry* largest = *std::ranges::max_element(
        first, last, {}, [&](const RunEntry* entry) { return amount(*entry); });
    const RunEntry* usual = nullptr;
    for (RunEntry* entry : std::span(first, last)) {
      if (is_less(entry, entry->modified > fresh ? largest : usual) && !entry->declared_latest) {
        mark_unfinished(*entry, std::string(problem));
      }
      if (entry->usable()) usual = entry;
    }
  };

  const auto alike =
      std::adjacent_find(entries.rbegin(), entries.rend(), [&](auto* left, auto* right) {
        return left->usable() && right->usable() && !is_less(left, right) && !is_less(right, left);
      });
  const auto larger = std::find_if(entries.rbegin(), entries.rend(), [&](const RunEntry* entry) {
    return alike != entries.rend() && entry->usable() && is_less(*alike, entry);
  });
  const auto shrunk = larger != entries.rend() && larger > alike ? larger.base() : entries.begin();
  mark_stretch(entries.begin(), shrunk);
  mark_stretch(shrunk, entries.end());
  const auto last_whole = std::find_if(std::reverse_iterator(shrunk), entries.rend(),
                                       [](const RunEntry* entry) { return entry->usable(); });
  if (last_whole == entries.rend()) return;
  add_new((*last_whole)->holds, {"the last one before checkpoints became smaller"});
  add_new(alike[1]->holds, {"shows that the smaller ones are whole"});
}

void rank_by(const Metrics& scores, std::string_view holders, Series& series) {
  for (const auto& [metric, score] : scores) {
    const std::optional<Mode> mode = customary_mode(metric);
    // ignite and others negate what should be low.
    const bool maybe_negated = mode == Mode::min && score < 0;
    if (mode && !maybe_negated) {
      add_new(series.goals, {{metric, *mode}});
    } else {
      series.doubt =
          fmt::format("{} hold a {}, but not whether lower or higher is better", holders, metric);
    }
  }
}

void rank_by_names(Series& series) {
  rank_by(parse_name(base_name(series.entries[0].name)).scores, "the names", series);
  // So that it stays the best if a manager takes it over.
  const RunEntry* best = series.best();
  for (RunEntry& entry : series.entries) entry.declared_best |= &entry == best;
}

}  // namespace ckpt::catalog
