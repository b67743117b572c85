#include "ops/restore/pairing.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <unordered_map>

#include "core/fail.h"
#include "core/text.h"
#include "ops/restore/plan.h"

namespace ckpt::restore {
namespace {

// How deep to look for the weights that the caller should have selected.
constexpr std::size_t kSearchDepth = 3;

bool is_tensor(const Map::Entry& entry) { return entry.value.is(Kind::tensor); }

// PyTorch's first weight_norm stored NAME_g and NAME_v, which its parametrization still loads.
void respell_weight_norms(std::vector<std::string>& stored, std::span<const std::string> live) {
  const auto is_wanted = [&](std::string_view ending) {
    return std::ranges::any_of(live, [&](const auto& key) { return key.ends_with(ending); });
  };
  if (!is_wanted(".original1")) return;
  for (std::string& key : stored) {
    if (!key.ends_with("_g") && !key.ends_with("_v")) continue;
    const std::size_t start = key.rfind('.') + 1;
    const std::string last = key.substr(start);
    const std::string tail =
        fmt::format("parametrizations.{}.original{}", last.substr(0, last.size() - 2),
                    last.back() == 'g' ? 0 : 1);
    const std::string respelled = key.substr(0, start) + tail;
    // Where a model has both kinds, only the whole key tells them apart.
    if (is_wanted(last) ? std::ranges::count(live, respelled) > 0 : is_wanted(tail))
      key = respelled;
  }
}

void find_fitting_maps(const Node& stored, const std::string& path,
                       std::span<const std::string> keys, std::size_t depth,
                       std::vector<std::string>& found) {
  for (const Child& child : children(stored)) {
    if (!child.node.is(Kind::map) || child.is_detail) continue;
    const std::string child_path = join_path(path, child.name);
    const auto stored_keys = text_keys(child.node.map());
    if (stored_keys && std::ranges::any_of(child.node.map(), is_tensor) &&
        match_keys(keys, *stored_keys, {.by_suffix = true}).unexpected.size() <
            stored_keys->size()) {
      found.push_back(fmt::format("'{}'", child_path));
    } else if (depth > 1) {
      find_fitting_maps(child.node, child_path, keys, depth - 1, found);
    }
  }
}

}  // namespace

Pairing pair_entries(const Map& live, const Map& stored, bool is_model,
                     const MatchOptions& options) {
  const bool is_state_dict = is_model || std::ranges::all_of(live, is_tensor);
  const auto live_keys = is_state_dict ? text_keys(live) : std::nullopt;
  auto stored_keys = live_keys ? text_keys(stored) : std::nullopt;
  Pairing pairing;
  pairing.reserve(live.size());
  if (!stored_keys) {
    std::unordered_map<const Node*, const Map::Entry*> entries;
    for (const Map::Entry& entry : stored) entries.emplace(&entry.value, &entry);
    for (const auto& [key, value] : live) pairing.push_back(entries[stored.find(key)]);
    return pairing;
  }
  respell_weight_norms(*stored_keys, *live_keys);
  ByTensor<const void*> first_nodes;
  std::vector<const void*> ties;
  for (const auto& [key, value] : live) {
    const bool tensor = value.is(Kind::tensor);
    ties.push_back(tensor ? first_nodes.emplace(value, value.identity()).first->second : nullptr);
  }
  const KeyMatch match = match_keys(*live_keys, *stored_keys, options, ties);
  Plan::require_clear(match);
  for (const auto& position : match.stored_of) {
    pairing.push_back(position ? &stored.begin()[*position] : nullptr);
  }
  return pairing;
}

std::string explain_unpaired(const Map& live, const Node& stored, const std::string& stored_path) {
  const auto live_keys = text_keys(live);
  const auto stored_keys = text_keys(stored.map());
  if (!live_keys || !stored_keys) return {};
  std::vector<std::string> paths;
  find_fitting_maps(stored, stored_path, *live_keys, kSearchDepth, paths);
  return fmt::format(
      ": it wants {}, and the checkpoint has {}{}", some_of(*live_keys),
      stored_keys->empty() ? "nothing" : some_of(*stored_keys),
      paths.empty() ? prefix_remedy(*live_keys, *stored_keys) : "; `select` " + some_of(paths));
}

}  // namespace ckpt::restore
