#include <ckpt/match.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <unordered_map>

namespace ckpt {
namespace {

using Keys = std::span<const std::string>;
using Positions = std::unordered_map<std::string_view, std::size_t>;

constexpr std::string_view kParallel = "module.";
constexpr auto kWrappers = std::to_array<std::string_view>(
    {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."});
// Both keep the time linear whatever the keys are.
constexpr std::size_t kDeepestStack = 4;
constexpr std::size_t kLongestSuffix = 64;

// With its dot, if it has one.
std::string_view first_segment(std::string_view key) {
  const std::size_t dot = key.find('.');
  return dot == key.npos ? key : key.substr(0, dot + 1);
}

bool is_wrapper(std::string_view segment) {
  return std::ranges::find(kWrappers, segment) != kWrappers.end();
}

// Drops the wrappers that no real child is called after, and up to `depth` leading "module.".
std::string unwrap(std::string_view key, std::size_t depth) {
  std::string name;
  while (!key.empty()) {
    const std::string_view segment = first_segment(key);
    key.remove_prefix(segment.size());
    if (name.empty() && depth > 0 && segment == kParallel) {
      --depth;
    } else if (!is_wrapper(segment)) {
      name += segment;
    }
  }
  return name;
}

std::string leading_wrapper(Keys keys, std::size_t depth) {
  if (keys.empty()) return {};
  std::string wrapper;
  while (true) {
    const std::string_view segment =
        first_segment(std::string_view(keys[0]).substr(wrapper.size()));
    const bool parallel = depth > 0 && segment == kParallel;
    const auto has_it = [&](const std::string& key) {
      return key.compare(wrapper.size(), segment.size(), segment) == 0;
    };
    if (!(parallel || is_wrapper(segment)) || !std::ranges::all_of(keys, has_it)) return wrapper;
    if (parallel) --depth;
    wrapper += segment;
  }
}

// How many times "module." stands at the start of all the keys.
std::size_t stack_depth(Keys keys) {
  std::size_t depth = 0;
  const auto wrapped = [&](const std::string& key) {
    return unwrap(key, depth).starts_with(kParallel);
  };
  while (!keys.empty() && depth < kDeepestStack && std::ranges::all_of(keys, wrapped)) ++depth;
  return depth;
}

std::vector<std::string> unwrap_all(Keys keys, std::size_t depth) {
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const std::string& key : keys) names.push_back(unwrap(key, depth));
  return names;
}

// The suffixes of `name` in whole segments, longest first and without `name` itself.
std::vector<std::string_view> suffixes(std::string_view name) {
  std::vector<std::string_view> found;
  for (std::size_t at = name.size(); at > 0 && found.size() < kLongestSuffix; --at) {
    if (name[at - 1] == '.') found.push_back(name.substr(at));
  }
  std::ranges::reverse(found);
  return found;
}

std::string with_dot(std::string_view prefix) {
  return std::string(prefix) + (prefix.empty() || prefix.ends_with('.') ? "" : ".");
}

std::optional<std::string> apply_rule(const Rename& rule, std::string_view key) {
  if (key == rule.from) return rule.to;
  const std::string from = with_dot(rule.from);
  if (!key.starts_with(from)) return std::nullopt;
  return with_dot(rule.to) += key.substr(from.size());
}

// One way to pair the keys: with a certain number of "module." dropped from each side.
class Attempt {
 public:
  Attempt(Keys wanted, std::size_t wanted_depth, Keys stored, std::size_t stored_depth,
          const MatchOptions& options, std::span<const void* const> ties)
      : wanted_(wanted),
        stored_(stored),
        ties_(ties),
        wanted_names_(unwrap_all(wanted, wanted_depth)),
        stored_names_(unwrap_all(stored, stored_depth)),
        whole_only_(stored.size(), !options.by_suffix),
        claimant_(stored.size()) {
    match_.wanted_wrapper = leading_wrapper(wanted, wanted_depth);
    match_.stored_wrapper = leading_wrapper(stored, stored_depth);
    for (std::size_t i = 0; i < stored.size(); ++i) {
      rename(i, options.rename, wanted_depth);
      const auto [first, is_new] = positions_.emplace(stored_names_[i], i);
      if (!is_new) note_collision(first->second, i);
    }
    match_.stored_of.resize(wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) claim(i, options.by_suffix);
    list_unexpected();
  }

  // Stored keys taken, then those of them that were taken by their whole name.
  std::pair<std::size_t, std::size_t> score() const {
    return {stored_.size() - match_.unexpected.size(), whole_matches_};
  }
  KeyMatch result() && { return std::move(match_); }

 private:
  // A rule may spell the key with its wrappers or without them.
  void rename(std::size_t stored, std::span<const Rename> rules, std::size_t wanted_depth) {
    for (const Rename& rule : rules) {
      std::optional<std::string> name = apply_rule(rule, stored_names_[stored]);
      if (!name) name = apply_rule(rule, stored_[stored]);
      if (!name) continue;
      stored_names_[stored] = unwrap(*name, wanted_depth);
      if (!rule.to.empty()) whole_only_[stored] = true;
      return;
    }
  }

  void note_collision(std::size_t first, std::size_t second) {
    match_.ambiguities.push_back(fmt::format("stored '{}' and '{}' both stand for '{}'",
                                             stored_[first], stored_[second],
                                             stored_names_[first]));
  }

  std::optional<std::size_t> find(std::string_view name, bool by_suffix) {
    if (const auto whole = positions_.find(name); whole != positions_.end()) {
      ++whole_matches_;
      return whole->second;
    }
    if (!by_suffix) return std::nullopt;
    for (const std::string_view suffix : suffixes(name)) {
      const auto found = positions_.find(suffix);
      if (found != positions_.end() && !whole_only_[found->second]) return found->second;
    }
    return std::nullopt;
  }

  void claim(std::size_t wanted, bool by_suffix) {
    const std::optional<std::size_t> stored = find(wanted_names_[wanted], by_suffix);
    if (!stored) return;
    std::optional<std::size_t>& first = claimant_[*stored];
    if (!first) {
      first = wanted;
    } else if (ties_.empty() || !ties_[wanted] || ties_[wanted] != ties_[*first]) {
      match_.ambiguities.push_back(fmt::format("stored '{}' fits both '{}' and '{}'",
                                               stored_[*stored], wanted_[*first], wanted_[wanted]));
      return;
    }
    match_.stored_of[wanted] = stored;
  }

  void list_unexpected() {
    for (std::size_t i = 0; i < stored_.size(); ++i) {
      if (claimant_[i]) continue;
      match_.unexpected.push_back(i);
      if (!stored_names_[i].starts_with(kParallel)) continue;
      const auto twin = positions_.find(unwrap(stored_names_[i], 1));
      if (twin != positions_.end() && claimant_[twin->second]) note_collision(twin->second, i);
    }
  }

  Keys wanted_, stored_;
  std::span<const void* const> ties_;
  std::vector<std::string> wanted_names_, stored_names_;
  std::vector<bool> whole_only_;
  Positions positions_;
  std::vector<std::optional<std::size_t>> claimant_;
  std::size_t whole_matches_ = 0;
  KeyMatch match_;
};

// For each suffix of a name, and the name itself, the prefix before it in the first name to have
// it.
std::unordered_map<std::string_view, std::string_view> prefixes_by_suffix(Keys names) {
  std::unordered_map<std::string_view, std::string_view> prefixes;
  for (const std::string_view name : names) prefixes.emplace(name, "");
  for (const std::string_view name : names) {
    for (const std::string_view suffix : suffixes(name)) {
      prefixes.emplace(suffix, name.substr(0, name.size() - suffix.size()));
    }
  }
  return prefixes;
}

}  // namespace

KeyMatch match_keys(Keys wanted, Keys stored, const MatchOptions& options,
                    std::span<const void* const> ties) {
  KeyMatch best;
  if (options.rename.empty() && std::ranges::equal(wanted, stored)) {
    for (std::size_t i = 0; i < wanted.size(); ++i) best.stored_of.emplace_back(i);
    return best;
  }
  // "module." may be the only child rather than a wrapper, so the depths that pair the most win.
  std::optional<std::pair<std::size_t, std::size_t>> best_score;
  const std::size_t wanted_stack = stack_depth(wanted);
  const std::size_t stored_stack = stack_depth(stored);
  for (std::size_t wanted_depth = 0; wanted_depth <= wanted_stack; ++wanted_depth) {
    for (std::size_t stored_depth = 0; stored_depth <= stored_stack; ++stored_depth) {
      Attempt attempt(wanted, wanted_depth, stored, stored_depth, options, ties);
      if (best_score && attempt.score() <= *best_score) continue;
      best_score = attempt.score();
      best = std::move(attempt).result();
    }
  }
  return best;
}

std::vector<std::string> unwrapped(Keys keys) { return unwrap_all(keys, stack_depth(keys)); }

std::optional<Rename> suggest_prefix(Keys wanted, Keys stored) {
  const std::vector<std::string> wanted_names = unwrapped(wanted);
  const std::vector<std::string> stored_names = unwrapped(stored);
  const auto stored_prefixes = prefixes_by_suffix(stored_names);

  // Each wanted key votes for the prefixes around the longest suffix that it shares.
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> votes;
  for (const std::string_view name : wanted_names) {
    std::vector<std::string_view> candidates = suffixes(name);
    candidates.insert(candidates.begin(), name);
    for (const std::string_view suffix : candidates) {
      const auto found = stored_prefixes.find(suffix);
      if (found == stored_prefixes.end()) continue;
      ++votes[{found->second, name.substr(0, name.size() - suffix.size())}];
      break;
    }
  }
  const auto winner =
      std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  if (winner == votes.end() || winner->first.first == winner->first.second) return std::nullopt;
  return Rename{std::string(winner->first.first), std::string(winner->first.second)};
}

}  // namespace ckpt
