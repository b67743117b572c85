// Carrying out a plan in a directory that may have changed since it was made.
#include <ckpt/retention.h>
#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "io/directory.h"
#include "run/catalog/folder.h"
#include "run/catalog/notes.h"
#include "run/catalog/trash.h"

namespace ckpt {
namespace catalog {
namespace {

// So many are locked at once, which lets one look at their folder serve them all.
constexpr std::size_t kBatchSize = 128;

bool is_same(const RunEntry::File& left, const RunEntry::File& right) {
  return left.inode == right.inode && left.size == right.size && left.modified == right.modified;
}

bool has_new_metrics(const io::Path& path, const RunEntry& entry) {
  if (!entry.record) return false;
  return std::ranges::any_of(read_late_metrics(path, *entry.record), [&](const auto& late) {
    const auto known = entry.metrics.find(late.first);
    return known == entry.metrics.end() ||
           (known->second != late.second && !std::isnan(late.second));
  });
}

// Which files need which as their base, as the folders are now.
class Dependants {
 public:
  explicit Dependants(const Plan& plan) : directory_(plan.directory) {
    for (const Decision& decision : plan.decisions) {
      for (const std::string& need : decision.entry.needs) of_[need].insert(decision.entry.name);
    }
  }

  // Reads the start of each file that has appeared or changed since the last look.
  void look_at(const io::Path& folder) {
    for (const std::string& name : io::list_directory(directory_ / folder)) {
      const io::Path path = directory_ / folder / name;
      const std::optional<io::Status> status = io::link_status_of(path);
      if (!io::is_file(status)) continue;
      const auto [seen, is_new] = seen_.try_emplace(folder / name, file_of(*status));
      if (!is_new && is_same(seen->second, file_of(*status))) continue;
      seen->second = file_of(*status);
      const std::string base = base_needed_by(path).value_or("");
      if (!base.empty()) of_[folder / base].insert(folder / name);
    }
  }

  // One that still exists, or empty.
  std::string any_of(const std::string& base) {
    const auto found = of_.find(base);
    if (found == of_.end()) return "";
    std::erase_if(found->second,
                  [&](const std::string& name) { return !io::link_status_of(directory_ / name); });
    return found->second.empty() ? "" : *found->second.begin();
  }

 private:
  io::Path directory_;
  std::map<std::string, std::set<std::string>> of_;
  std::map<std::string, RunEntry::File> seen_;
};

// Exclusive locks on checkpoints, held while this lives.
class Locks {
 public:
  // False if somebody else holds it.
  bool take(const io::Path& path) {
    // NFS locks exclusively only what is open for writing.
    for (const int access : {O_RDONLY, O_RDWR}) {
      try {
        io::File file(path, access | O_NONBLOCK | O_NOFOLLOW);
        const io::Status status = file.status();
        if (held_.contains({status.device, status.inode})) return true;  // Through a hard link.
        const io::LockResult result = file.try_lock(io::LockKind::exclusive);
        if (result == io::LockResult::unsupported) continue;
        if (result == io::LockResult::busy) return false;
        held_.emplace(std::pair(status.device, status.inode), std::move(file));
        return true;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::not_found && access == O_RDONLY) throw;
      }
    }
    return true;
  }

 private:
  std::map<std::pair<std::uint64_t, std::uint64_t>, io::File> held_;
};

class Remover {
 public:
  explicit Remover(Outcome& outcome)
      : outcome_(outcome), directory_(outcome.plan.directory), dependants_(outcome.plan) {}

  void run() {
    std::erase_if(outcome_.plan.leftovers, [&](const Leftover& leftover) {
      return !attempt([&] { clear_remains(directory_ / leftover.name); });
    });
    std::vector<Decision*> doomed;
    for (Decision& decision : outcome_.plan.decisions) {
      if (!decision.keep) doomed.push_back(&decision);
    }
    // Dependants go before their bases, and the newer among them first.
    const auto standing_alone = std::ranges::stable_partition(
        doomed, [](const Decision* decision) { return !decision->entry.needs.empty(); });
    std::reverse(doomed.begin(), standing_alone.begin());
    for (std::size_t start = 0; start < doomed.size(); start += kBatchSize) {
      remove_batch(std::span(doomed).subspan(start, std::min(kBatchSize, doomed.size() - start)));
    }
  }

 private:
  bool attempt(const std::function<void()>& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      outcome_.failures.push_back(error);
      return false;
    }
  }

  static void spare(Decision& decision, std::string reason) {
    decision.keep = true;
    decision.reasons = {std::move(reason)};
  }

  // Runs one stage for a checkpoint that is still to go.
  void advance(Decision& decision, const std::function<void()>& stage) {
    if (decision.keep || attempt(stage)) return;
    spare(decision, "could not be removed: " + outcome_.failures.back().cause());
  }

  void remove_batch(std::span<Decision* const> batch) {
    Locks locks;
    for (Decision* decision : batch) {
      advance(*decision, [&] {
        if (!locks.take(directory_ / decision->entry.name)) spare(*decision, "in use");
      });
    }
    // Now no writer can take one of them as its base, and those that did have published.
    std::set<io::Path> examined;
    for (Decision* decision : batch) {
      advance(*decision, [&] {
        const io::Path name = decision->entry.name;
        if (name.extension() == ".ckz" && !examined.contains(name.parent_path())) {
          dependants_.look_at(name.parent_path());
          examined.insert(name.parent_path());
        }
        std::string reason = reason_to_spare(decision->entry);
        if (reason.empty()) {
          remove(decision->entry);
        } else {
          spare(*decision, std::move(reason));
        }
      });
    }
  }

  std::string reason_to_spare(const RunEntry& entry) {
    std::vector<RunEntry::File> files;
    for (const std::string& part : entry.parts) {
      const io::Path path = directory_ / part;
      const std::optional<io::Status> status = io::link_status_of(path);
      if (!status) continue;
      if (io::link_status_of(note_path(path, kPinSuffix))) return "pinned";
      const std::string dependant = dependants_.any_of(part);
      if (!dependant.empty()) return "base of " + dependant;
      visit_tree(path, *status, [&](const io::Path&, const io::Status& inner) {
        files.push_back(file_of(inner));
      });
    }
    if (files.empty()) return "";
    if (!std::ranges::equal(files, entry.files, is_same)) return "it has just changed";
    return has_new_metrics(directory_ / entry.name, entry) ? "its metric has just come" : "";
  }

  void remove(const RunEntry& entry) {
    std::vector<io::Path> parts;
    parts.reserve(entry.parts.size());
    for (const std::string& part : entry.parts) parts.push_back(directory_ / part);
    discard(parts);
    if (entry.record) attempt([&] { io::remove_file(note_path(parts[0], kMetricsSuffix)); });
  }

  Outcome& outcome_;
  io::Path directory_;
  Dependants dependants_;
};

}  // namespace
}  // namespace catalog

Outcome carry_out(Plan plan) {
  Outcome outcome{.plan = std::move(plan)};
  catalog::Remover(outcome).run();
  return outcome;
}

}  // namespace ckpt
