// PyTorch Lightning: "epoch=E-step=S.ckpt" or a template of the user's, "-vK" after a clash, and
// "last.ckpt". Each file holds what the ModelCheckpoint callbacks knew when it was saved.
#include <algorithm>
#include <map>

#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

// The mode is only in the key: "ModelCheckpoint{'monitor': 'loss', 'mode': 'min', ...}".
std::optional<Mode> mode_in(const std::string& key) {
  if (key.find("'mode': 'min'") != key.npos) return Mode::min;
  if (key.find("'mode': 'max'") != key.npos) return Mode::max;
  return std::nullopt;
}

Ranking read_ranking(const Node& key, const Node& state) {
  Ranking ranking{.metric = text_in(field(state, "monitor")),
                  .mode = mode_in(text_in(key)),
                  .best = base_name(text_in(field(state, "best_model_path")))};
  if (const auto score = number_in(field(state, "best_model_score"))) {
    ranking.scores[ranking.best] = *score;
  }
  const Node models = field(state, "best_k_models");
  if (!models.is(Kind::map)) return ranking;
  for (const auto& [path, value] : models.map()) {
    if (const auto score = number_in(value)) ranking.scores[base_name(text_in(path))] = *score;
  }
  return ranking;
}

// What the files of a folder know together.
struct Knowledge {
  bool has_callbacks = false;
  std::int64_t last_step = 0;  // Of those that have the callbacks' state.
  std::vector<std::string> monitored{};
  std::vector<Goal> goals{};
  std::map<std::string, Metrics> scores{};    // By file.
  std::map<std::string, std::string> best{};  // By metric.
};

Knowledge gather(const Folder& folder) {
  std::vector<const Item*> witnesses;
  for (const Item& item : folder.items) {
    if (item.opened() && item.contents->rankings) witnesses.push_back(&item);
  }
  std::ranges::sort(witnesses, std::greater(), [](const Item* item) {
    return std::pair(item->contents->step, item->status.modified);
  });
  Knowledge known{.has_callbacks = !witnesses.empty()};
  for (const Item* item : witnesses) {
    known.last_step = std::max(known.last_step, item->contents->step.value_or(0));
    for (const Ranking& ranking : *item->contents->rankings) {
      add_new(known.monitored, {ranking.metric});
      if (ranking.mode) add_new(known.goals, {{ranking.metric, *ranking.mode}});
      known.best.emplace(ranking.metric, ranking.best);
      for (const auto& [file, score] : ranking.scores) {
        // A name may have been used twice, so a file's word on itself counts most.
        double& noted = known.scores[file].emplace(ranking.metric, score).first->second;
        if (file == item->name) noted = score;
      }
    }
  }
  return known;
}

std::string without_version(std::string name) {
  const std::size_t end = name.size() - extension_of(name).size();
  const std::size_t start = name.rfind("-v", end);
  if (start != name.npos && parse_number<unsigned>(name.substr(start + 2, end - start - 2))) {
    name.erase(start, end - start);
  }
  return name;
}

std::optional<Claim> claim(const Knowledge& known, const Item& item) {
  const bool by_lightning = item.contents && item.contents->by_lightning;
  const bool by_name =
      item.name.ends_with(".ckpt") && (item.contents || item.has_child("*.distcp"));
  if (!by_lightning && !by_name) return std::nullopt;
  const ParsedName name = parse_name(without_version(item.name), {.monitored = known.monitored});
  Claim claim = is_special(item.name) ? Claim{} : claim_by_name(name);
  if (by_lightning) claim.step = item.contents->step;
  if (!item.contents) claim.unfinished = "it was never committed";
  if (is_special(item.name) || (name.counters.empty() && name.scores.empty())) return claim;
  claim.series = name.pattern;
  // Its step tells "-v1" from the first of that name. A damaged one has none, and comes last.
  if (!claim.is_part) claim.order.push_back(claim.step.value_or(kNoStep));
  if (!claim.step && !name.counters.empty()) claim.step = name.counters.back();
  return claim;
}

void annotate(const Folder& folder, const Knowledge& known, Series& series) {
  series.goals = known.goals;
  if (!known.has_callbacks) rank_by_names(series);
  for (RunEntry& entry : series.entries) {
    const Item& item = *folder.find(entry.name);
    if (const auto scores = known.scores.find(item.name); scores != known.scores.end()) {
      for (const auto& [metric, score] : scores->second) entry.metrics[metric] = score;
    }
    for (const auto& [metric, best] : known.best) entry.declared_best |= best == item.name;
    if (!item.opened() || !item.contents->by_lightning || item.contents->rankings) continue;
    if (!known.has_callbacks) {
      if (!series.goals.empty()) continue;
      series.doubt = "these files hold only weights, without Lightning's record of the best";
    } else if (!known.monitored.empty() && entry.metrics.empty() && entry.step > known.last_step) {
      entry.holds.emplace_back("its score is recorded nowhere, so it may be the best");
    }
  }
}

}  // namespace

void read_lightning_state(const Node& root, Contents& contents) {
  contents.by_lightning = field(root, "pytorch-lightning_version").is(Kind::text);
  const Node callbacks = field(root, "callbacks");
  if (!callbacks.is(Kind::map)) return;
  contents.rankings.emplace();
  for (const auto& [key, state] : callbacks.map()) {
    if (!field(state, "monitor").is(Kind::text) || !state.find("best_model_path")) continue;
    contents.rankings->push_back(read_ranking(key, state));
  }
}

std::optional<Layout> lightning(const Folder& folder) {
  const bool present = folder.any([](const Item& item) {
    return (item.contents && item.contents->by_lightning) || match_name("*=*.ckpt", item.name);
  });
  if (!present) return std::nullopt;
  const auto known = std::make_shared<const Knowledge>(gather(folder));
  return Layout{"PyTorch Lightning", [known](const Item& item) { return claim(*known, item); },
                [&folder, known](Series& series) { annotate(folder, *known, series); }};
}

}  // namespace ckpt::catalog
