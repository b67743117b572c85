#include <algorithm>
#include <array>

#include "run/catalog/layouts/layout.h"
#include "run/catalog/trash.h"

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
  const Time fresh = Time::clock::now() - kSurelyAbandoned;
  std::uint64_t usual = 0, largest = 0;
  for (const RunEntry& entry : series.entries) largest = std::max(largest, amount(entry));
  for (RunEntry& entry : series.entries) {
    const std::uint64_t own = amount(entry), expected = entry.modified > fresh ? largest : usual;
    const bool lesser = static_cast<double>(own) < share * static_cast<double>(expected);
    if (lesser && !entry.named && !entry.declared_latest)
      mark_unfinished(entry, std::string(problem));
    if (entry.usable()) usual = own;
  }
}

}  // namespace ckpt::catalog
