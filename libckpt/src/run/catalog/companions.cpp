#include "run/catalog/companions.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "run/catalog/names.h"

namespace ckpt::catalog {
namespace {

struct Member {
  const Series* series;
  const RunEntry* entry;
  Decision* decision;
};

// The checkpoints of one folder, the newest step first.
using Steps = std::map<std::int64_t, std::vector<Member>, std::greater<>>;
// What the files of a step are for: the names of their series, whatever the format.
using Roles = std::set<std::string_view>;

Roles roles_of(const std::vector<Member>& members) {
  Roles roles;
  for (const Member& member : members) {
    const std::string_view name = member.series->name;
    roles.insert(name.substr(0, name.size() - extension_of(name).size()));
  }
  return roles;
}

class Keeper {
 public:
  Keeper(const Series& supplements, const Checker& checker)
      : supplements_(supplements), checker_(checker) {}

  // A step is kept if it has a combination of roles that no newer one has.
  void consider(std::vector<Member> members) {
    const auto own = std::ranges::find(members, &supplements_, &Member::series);
    if (own == members.end()) return;
    const Member supplement = *own;
    // What has an optimizer of its own needs none from another file.
    std::erase_if(members, [&](const Member& member) {
      return member.entry->resumable && !supplement.entry->resumable;
    });
    if (!is_news(members) || !is_fit(supplement)) return;
    std::erase_if(members, [&](const Member& member) { return !is_fit(member); });
    if (!is_news(members)) return;
    kept_.push_back(roles_of(members));
    for (const Member& member : members) {
      if (std::exchange(member.decision->keep, true)) continue;
      const Member& other = members[&member == members.data() ? 1 : 0];
      member.decision->reasons = {"resumes training together with " + other.entry->name};
    }
  }

 private:
  bool is_news(const std::vector<Member>& members) const {
    const Roles roles = roles_of(members);
    return roles.size() > 1 && std::ranges::none_of(kept_, [&](const Roles& newer) {
             return std::ranges::includes(newer, roles);
           });
  }

  // Sound, and as healthy as any of its series is known to be.
  bool is_fit(const Member& member) {
    const auto [fewest, is_new] = fewest_non_finite_.emplace(member.series, UINT64_MAX);
    if (is_new) {
      for (const RunEntry& entry : member.series->entries) {
        if (entry.usable())
          fewest->second = std::min(fewest->second, entry.non_finite.value_or(UINT64_MAX));
      }
    }
    return checker_.holds_up(*member.entry, Need::health) &&
           member.entry->non_finite.value_or(0) <= fewest->second;
  }

  const Series& supplements_;
  const Checker& checker_;
  std::vector<Roles> kept_;
  std::map<const Series*, std::uint64_t> fewest_non_finite_;
};

}  // namespace

void keep_companions(const Catalog& catalog, const Checker& checker, Plan& plan) {
  std::map<std::string_view, Steps> folders;
  std::set<std::string_view> losing;
  Decision* next = plan.decisions.data();
  for (const Series& series : catalog.series) {
    for (const RunEntry& entry : series.entries) {
      Decision* decision = next++;
      if (!series.run.empty() || entry.named || !entry.step) continue;
      folders[folder_of(series.name)][*entry.step].push_back({&series, &entry, decision});
      if (!decision->keep) losing.insert(folder_of(series.name));
    }
  }
  for (const Series& series : catalog.series) {
    const std::string_view folder = folder_of(series.name);
    if (!losing.contains(folder) || std::ranges::none_of(series.entries, &RunEntry::supplement)) {
      continue;
    }
    Keeper keeper(series, checker);
    for (const auto& [step, members] : folders[folder]) keeper.consider(members);
  }
}

}  // namespace ckpt::catalog
