#include "run/catalog/series.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "io/directory.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/notes.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

struct Member {
  const Item* item;
  Claim claim;
};

void worsen(RunEntry& entry, Condition condition, const std::string& problem) {
  if (condition <= entry.condition) return;
  entry.condition = condition;
  entry.problem = problem;
}

void judge(const Member& member, bool alone, RunEntry& entry) {
  const auto& [item, claim] = member;
  const std::string subject = alone ? "" : item->name + ": ";
  if (!claim.unfinished.empty()) {
    worsen(entry, Condition::unfinished, subject + claim.unfinished);
  } else if (claim.opaque) {
    worsen(entry, Condition::unverifiable, "");
  } else if (item->contents) {
    worsen(entry, item->contents->condition, subject + item->contents->problem);
  }
}

bool is_supplement(const Member& member) {
  // Only its name tells an adversary from the model that is trained against it.
  constexpr std::array kAdversaries{"D_*",    "*_D_*",           "*_D.*",
                                    "*netD*", "*discriminator*", "*critic*"};
  const Item& item = *member.item;
  const auto fits = [&](const char* pattern) { return match_name(pattern, item.name).has_value(); };
  return item.opened() && !item.contents->record &&
         (item.contents->only_optimizer || std::ranges::any_of(kAdversaries, fits));
}

// The sequence of a run's last save; the other series come before all runs.
std::pair<std::int64_t, Time> recency(const Series& series) {
  const auto last = std::find_if(series.entries.rbegin(), series.entries.rend(),
                                 [](const RunEntry& entry) { return entry.record.has_value(); });
  if (last == series.entries.rend()) return {INT64_MIN, Time()};
  return {last->record->sequence, last->record->time};
}

class Grouper {
 public:
  Grouper(const Folder& folder, const std::string& pattern)
      : folder_(folder), pattern_(pattern), layouts_(layouts_of(folder, pattern)) {}

  Grouping run() && {
    for (const Item& item : folder_.items) assign(item);
    for (auto& [key, members] : members_) add_series(layouts_[key.first], key.second, members);
    std::ranges::stable_sort(result_.series, {}, recency);
    for (const Item* item : result_.others) add_if_pointer(item->name);
    for (const std::string& name : folder_.hidden) {
      if (name.find(".ckpt-") == name.npos) add_if_link(name, io::link_status_of(path_of(name)));
    }
    return std::move(result_);
  }

 private:
  io::Path path_of(const std::string& name) const { return folder_.path / name; }

  void assign(const Item& item) {
    add_if_link(item.name, item.status);
    for (std::size_t i = 0; i < layouts_.size(); ++i) {
      std::optional<Claim> claim = layouts_[i].claim(item);
      if (!claim) continue;
      if (!layouts_[i].confirmed) {
        note_unsupported(layouts_[i], item);
        break;
      }
      std::vector<Member>& members = members_[{i, claim->series}];
      members.push_back({&item, std::move(*claim)});
      return;
    }
    result_.others.push_back(&item);
  }

  void note_unsupported(const Layout& layout, const Item& item) {
    if (is_among(layout.name, strangers_)) return;
    strangers_.push_back(layout.name);
    std::string example = parse_name(item.name).pattern;
    const std::size_t step = example.find('*');
    example = step == example.npos ? "name-{step}.ext" : example.replace(step, 1, kStep);
    result_.unsupported.push_back(fmt::format(
        "{}{} looks like a checkpoint of {}, whose layout ckpt does not know; to collect such "
        "names, describe them with --pattern, as in --pattern '{}'",
        folder_.prefix, item.name, layout.name, example));
  }

  void add_series(const Layout& layout, const std::string& name, std::vector<Member>& members) {
    // Parts stay in the order of their names, and others at one place go by time.
    std::ranges::stable_sort(members, [](const Member& left, const Member& right) {
      if (left.claim.order != right.claim.order) return left.claim.order < right.claim.order;
      return !left.claim.is_part && left.item->status.modified < right.item->status.modified;
    });
    Series series{.name = folder_.prefix + (name.empty() ? "named files" : name),
                  .layout = std::string(layout.name)};

    for (auto first = members.begin(); first != members.end();) {
      const auto last = std::find_if(first + 1, members.end(), [&](const Member& member) {
        return !first->claim.is_part || member.claim.order != first->claim.order;
      });
      RunEntry& entry = series.entries.emplace_back(make_entry({first, last}));
      if (std::ssize(entry.parts) < first->claim.part_count) {
        mark_unfinished(entry, "parts of it are missing");
      }
      first = last;
    }
    mark_lesser(
        series, [](const RunEntry& entry) { return entry.parts.size(); }, 1,
        "parts of it are missing");
    // Renamed copies and exports are still ranked as their run was.
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      const std::optional<Contents>& contents = member->item->contents;
      if (contents && contents->record) add_new(series.goals, contents->record->goals);
    }
    if (layout.annotate) layout.annotate(series);
    if (name.empty()) series.doubt.clear();
    result_.series.push_back(std::move(series));
  }

  RunEntry make_entry(std::span<const Member> members) {
    const auto& [item, claim] = members[0];
    RunEntry entry{.name = folder_.prefix + item->name,
                   .step = claim.step,
                   .metrics = claim.metrics,
                   .non_finite = 0,
                   .named = claim.series.empty()};
    if (!entry.step && !claim.order.empty() && claim.order.back() != kNoStep)
      entry.step = claim.order.back();
    if (!entry.step && item->contents) entry.step = item->contents->step;
    entry.declared_best = entry.named && has_word(item->name, "best");
    bool matches = pattern_.empty();
    for (const Member& member : members) {
      judge(member, members.size() == 1, entry);
      add_contents(*member.item, entry);
      add_files(*member.item, entry);
      matches = matches || match_name(pattern_, member.item->name);
    }
    entry.supplement = std::ranges::all_of(members, is_supplement);
    if (entry.size() == 0) mark_unfinished(entry, "it is empty");
    if (!matches) entry.holds.emplace_back("does not match --pattern");
    return entry;
  }

  void add_contents(const Item& item, RunEntry& entry) const {
    if (!item.contents || !item.contents->non_finite) entry.non_finite.reset();
    if (!item.contents) return;
    const Contents& contents = *item.contents;
    if (entry.non_finite) *entry.non_finite += *contents.non_finite;
    if (contents.recovered) entry.holds.emplace_back("salvaged by `ckpt recover`");
    entry.holds_nan |= contents.holds_nan;
    entry.resumable |= contents.resumable;
    entry.metrics.insert(contents.metrics.begin(), contents.metrics.end());
    if (!contents.base.empty()) entry.needs.push_back(folder_.prefix + contents.base);
  }

  void add_files(const Item& item, RunEntry& entry) {
    entry.parts.push_back(folder_.prefix + item.name);
    entry.pinned |= std::ranges::binary_search(folder_.hidden, note_name(item.name, kPinSuffix));
    try {
      visit_tree(path_of(item.name), item.status,
                 [&](const io::Path& path, const io::Status& status) {
                   entry.files.push_back(file_of(status));
                   entry.modified = std::max(entry.modified, status.modified);
                   entry.pinned |= path.native().ends_with(kPinSuffix);
                   if (status.type == io::Status::Type::link) add_link(path, entry.name);
                 });
    } catch (const Error& error) {
      worsen(entry, Condition::unreadable, error.cause());
    }
  }

  void add_if_link(const std::string& name, const std::optional<io::Status>& status) {
    if (status && status->type == io::Status::Type::link) add_link(path_of(name), "");
  }

  void add_link(const io::Path& link, const std::string& owner) {
    Reference reference{.source = folder_.prefix + link.filename().string(), .owner = owner};
    try {
      reference.moved_target = folder_.prefix + base_name(io::read_link(link).string());
      reference.target = io::status_of(link);
      if (reference.target) reference.moved_target.clear();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::not_found) return;  // Otherwise a loop, or out of our reach.
    }
    result_.references.push_back(std::move(reference));
  }

  // "last_checkpoint", "latest", "best.txt".
  void add_if_pointer(const std::string& name) {
    const bool is_latest = has_word(name, "last") || has_word(name, "latest");
    if (!is_latest && !has_word(name, "best")) return;
    const std::string target = base_name(read_pointer(folder_, name));
    if (target.empty()) return;
    result_.references.push_back({.source = folder_.prefix + name,
                                  .moved_target = folder_.prefix + target,
                                  .names_latest = is_latest});
  }

  const Folder& folder_;
  const std::string& pattern_;
  std::vector<Layout> layouts_;
  // By layout and series.
  std::map<std::pair<std::size_t, std::string>, std::vector<Member>> members_;
  std::vector<std::string_view> strangers_;
  Grouping result_;
};

}  // namespace

Grouping group(const Folder& folder, const std::string& pattern) {
  return Grouper(folder, pattern).run();
}

}  // namespace ckpt::catalog
