// The one planner. Each rule gives reasons to keep, and what has no reason goes.
#include <ckpt/retention.h>

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_map>

#include "core/fail.h"
#include "run/catalog/checker.h"
#include "run/catalog/companions.h"
#include "run/catalog/goals.h"
#include "run/catalog/trash.h"

namespace ckpt {
namespace {

// Files that are closer in time than this were copied, or come from a coarse clock.
constexpr std::chrono::seconds kSameTime(1);

using catalog::Checker, catalog::Need;

class SeriesPlanner {
 public:
  SeriesPlanner(const Series& series, const Policy& policy, const Checker& checker)
      : series_(series), policy_(policy), checker_(checker), reasons_(series.entries.size()) {
    for (auto entry = series.entries.rbegin(); entry != series.entries.rend(); ++entry) {
      if (!entry->named) newest_first_.push_back(&*entry);
    }
  }

  // Returns whether anything goes.
  bool decide() {
    // First, because looking for NaN can turn up damage.
    const RunEntry* healthiest = find_healthiest(false);
    const RunEntry* resumable = find_healthiest(true);
    keep_newest();
    keep_newest_by_time();
    keep_newest_verified();
    keep_best();
    if (healthiest && healthiest != newest_) keep(*healthiest, "newer ones hold NaN or infinity");
    if (resumable && reasons_of(*resumable).empty()) keep(*resumable, "can resume training");
    keep_awaiting();
    for (const RunEntry& entry : series_.entries) keep_on_its_own_account(entry);
    if (!newest_ && !newest_first_.empty()) {
      warnings_.push_back(series_.name + ": no checkpoint is intact, so none is removed");
    }
    return std::ranges::any_of(reasons_, &std::vector<std::string>::empty);
  }

  void keep_all(const std::string& reason) {
    for (const RunEntry& entry : series_.entries) keep(entry, reason);
  }

  void add_to(Plan& plan) {
    const std::string too_old = policy_.keep == 1
                                    ? "older than the latest"
                                    : fmt::format("older than the newest {}", policy_.keep);
    for (const RunEntry& entry : series_.entries) {
      Decision decision{entry, series_.name, true, std::move(reasons_of(entry))};
      if (decision.reasons.empty()) {
        if (in_doubt_) refuse();
        decision.keep = false;
        decision.reasons = {entry.usable() ? too_old : trouble(entry)};
      }
      plan.decisions.push_back(std::move(decision));
    }
    plan.warnings.insert(plan.warnings.end(), warnings_.begin(), warnings_.end());
  }

 private:
  static std::string trouble(const RunEntry& entry) {
    return fmt::format("{}: {}", name(entry.condition), entry.problem);
  }

  std::vector<std::string>& reasons_of(const RunEntry& entry) {
    return reasons_[&entry - series_.entries.data()];
  }
  void keep(const RunEntry& entry, std::string reason) {
    reasons_of(entry).push_back(std::move(reason));
  }
  bool holds_up(const RunEntry& entry, Need need = Need::soundness) const {
    return checker_.holds_up(entry, need);
  }

  // The newest of those with the fewest tensors that are not finite.
  const RunEntry* find_healthiest(bool must_resume) const {
    const RunEntry* healthiest = nullptr;
    for (const RunEntry* entry : newest_first_) {
      if (must_resume && !entry->resumable) continue;
      if (healthiest && checker_.is_no_healthier(*entry, *healthiest)) continue;
      if (!holds_up(*entry, Need::health)) continue;
      const std::uint64_t count = entry->non_finite.value_or(0);
      if (!healthiest || count < healthiest->non_finite.value_or(0)) healthiest = entry;
      if (count == 0) break;
    }
    return healthiest;
  }

  void keep_newest() {
    std::uint64_t kept = 0;
    for (const RunEntry* entry : newest_first_) {
      if (kept == policy_.keep) break;
      if (!holds_up(*entry)) continue;
      keep(*entry, kept == 0 ? "latest" : fmt::format("among the newest {}", policy_.keep));
      if (kept++ == 0) newest_ = entry;
    }
  }

  void keep_newest_verified() {
    if (!newest_ || newest_->condition != Condition::unverifiable) return;
    const auto found = std::ranges::find_if(newest_first_, [&](const RunEntry* entry) {
      return holds_up(*entry) && entry->condition != Condition::unverifiable;
    });
    if (found != newest_first_.end()) keep(**found, "newer ones cannot be verified");
  }

  // A run that was rewound writes low steps after high ones. Its last stretch gets slots too.
  void keep_newest_by_time() {
    if (!series_.run.empty() || !newest_) return;
    std::vector<const RunEntry*> by_time = newest_first_;
    std::ranges::stable_sort(by_time, std::greater(), &RunEntry::modified);
    const RunEntry* previous = nullptr;
    std::uint64_t kept = 0;
    for (const RunEntry* entry : by_time) {
      if (kept == policy_.keep || entry->modified - newest_->modified < kSameTime) break;
      if (!holds_up(*entry)) continue;
      if (previous && entry > previous) break;
      keep(*entry, "newest by time");
      previous = entry;
      if (kept++ > 0) continue;
      warnings_.push_back(fmt::format(
          "step order and time order disagree: {} was written after {}; keeping the newest by both",
          entry->name, newest_->name));
    }
  }

  void keep_best() {
    const std::uint64_t count = policy_.keep_best.value_or(1);
    if (count == 0) return;
    if (const std::optional<Goal> goal = catalog::chosen_goal(series_, policy_)) {
      keep_best_by(*goal, count);
      return;
    }
    in_doubt_ = !series_.doubt.empty();
    for (const Goal& goal : series_.goals) keep_best_by(goal, count);
    for (const RunEntry& entry : series_.entries) {
      if (entry.declared_best && !entry.named && reasons_of(entry).empty() && holds_up(entry)) {
        keep(entry, "recorded as the best");
      }
    }
  }

  void keep_best_by(const Goal& goal, std::uint64_t count) {
    std::uint64_t kept = 0;
    for (const RunEntry* entry : series_.ranked(goal)) {
      if (kept == count) break;
      if (!holds_up(*entry)) continue;
      keep(*entry, fmt::format("{} by {} ({:.6g})", kept == 0 ? "best" : "among the best",
                               goal.metric, entry->metrics.at(goal.metric)));
      ++kept;
    }
  }

  void keep_awaiting() {
    std::uint64_t kept = 0;
    for (const RunEntry* entry : newest_first_) {
      if (kept == policy_.keep_awaiting) break;
      if (!entry->awaits_metric || !entry->usable()) continue;
      keep(*entry, "its metric is still to come");
      ++kept;
    }
  }

  void keep_on_its_own_account(const RunEntry& entry) {
    using std::chrono::duration_cast, std::chrono::seconds;
    if (entry.named) keep(entry, "named file");
    if (entry.pinned) keep(entry, "pinned");
    for (const std::string& hold : entry.holds) keep(entry, hold);
    const seconds age = duration_cast<seconds>(*policy_.now - entry.time());
    if (policy_.keep_within > seconds::zero() && age < policy_.keep_within) keep(entry, "recent");
    if (entry.usable()) {
      const bool on_step = policy_.keep_every > 0 && entry.step >= 0 &&
                           static_cast<std::uint64_t>(*entry.step) % policy_.keep_every == 0;
      if (on_step) keep(entry, fmt::format("a multiple of {}", policy_.keep_every));
      return;
    }
    const bool may_go = entry.condition != Condition::unreadable && newest_ && newest_ > &entry &&
                        *policy_.now - entry.modified >= catalog::kSurelyAbandoned;
    if (!may_go || !reasons_of(entry).empty()) keep(entry, trouble(entry));
  }

  [[noreturn]] void refuse() const {
    const bool has_metrics = std::ranges::any_of(
        series_.entries, [](const RunEntry& entry) { return !entry.metrics.empty(); });
    fail(ErrorKind::mismatch,
         "cannot tell which of {} is the best: {}; nothing was removed. Give {}--keep-best 0 to "
         "do without the best",
         series_.name, series_.doubt, has_metrics ? "--metric and --mode, or " : "");
  }

  const Series& series_;
  const Policy& policy_;
  const Checker& checker_;
  std::vector<const RunEntry*> newest_first_;  // Without the named ones.
  std::vector<std::vector<std::string>> reasons_;
  std::vector<std::string> warnings_;
  const RunEntry* newest_ = nullptr;
  bool in_doubt_ = false;
};

void keep_what_is_needed(Plan& plan) {
  std::unordered_map<std::string_view, Decision*> doomed;
  std::vector<const Decision*> staying;
  for (Decision& decision : plan.decisions) {
    if (decision.keep) {
      staying.push_back(&decision);
    } else {
      for (const std::string& part : decision.entry.parts) doomed[part] = &decision;
    }
  }
  while (!staying.empty()) {
    const RunEntry& dependant = staying.back()->entry;
    staying.pop_back();
    for (const std::string& need : dependant.needs) {
      const auto found = doomed.find(need);
      if (found == doomed.end() || found->second->keep) continue;
      found->second->keep = true;
      found->second->reasons = {"base of " + dependant.name};
      staying.push_back(found->second);
    }
  }
}

Plan make_plan(const Catalog& catalog, Policy policy, const Checker& checker) {
  if (policy.keep == 0) {
    fail(ErrorKind::mismatch, "keeping 0 checkpoints would remove the latest; keep at least 1");
  }
  if (!policy.now) policy.now = Time::clock::now();
  Plan plan{.directory = catalog.directory, .leftovers = catalog.leftovers};
  const Checker trust;
  for (const Series& series : catalog.series) {
    SeriesPlanner trusting(series, policy, trust);
    if (!policy.run.empty() && series.run != policy.run) {
      trusting.keep_all("not part of this run");
    } else if (trusting.decide()) {
      SeriesPlanner checking(series, policy, checker);
      checking.decide();
      checking.add_to(plan);
      continue;
    }
    trusting.add_to(plan);
  }
  catalog::keep_companions(catalog, checker, plan);
  keep_what_is_needed(plan);
  return plan;
}

}  // namespace

std::uint64_t Plan::freed_bytes() const {
  std::uint64_t freed = 0;
  for (const Leftover& leftover : leftovers) freed += leftover.size;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> links_gone;
  for (const Decision& decision : decisions) {
    if (decision.keep) continue;
    for (const RunEntry::File& file : decision.entry.files) {
      if (file.link_count <= 1 || ++links_gone[{file.device, file.inode}] == file.link_count) {
        freed += file.size;
      }
    }
  }
  return freed;
}

Plan plan(const Catalog& catalog, const Policy& policy) { return make_plan(catalog, policy, {}); }

Plan plan_with_checks(Catalog& catalog, const Policy& policy, Checks checks, const Work& work) {
  return make_plan(catalog, policy, Checker(catalog, checks, work));
}

}  // namespace ckpt
