#include <ckpt/retention.h>
#include <fcntl.h>

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "io/directory.h"
#include "io/system.h"
#include "run/catalog/folder.h"
#include "run/catalog/goals.h"
#include "run/catalog/trash.h"

namespace ckpt {
namespace {

// Makes collections of one directory take turns. Its file exists only while one is under way.
class Turn {
 public:
  explicit Turn(const io::Path& directory) : path_(directory / ".ckpt-gc.lock") {
    try {
      // Whoever had the turn before has removed the file that we waited on.
      while (!holds_current_file()) {
        file_.emplace(path_, O_RDWR | O_CREAT | O_NOFOLLOW, std::filesystem::perms(0666));
        file_->lock(io::LockKind::exclusive);
      }
    } catch (const Error&) {
      file_.reset();  // A full disk must not stop us, and removal is safe out of turn too.
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (file_) io::system().unlink(path_.c_str());
  }

 private:
  bool holds_current_file() const {
    const std::optional<io::Status> current = io::link_status_of(path_);
    return file_ && current && current->same_file(file_->status());
  }

  io::Path path_;
  std::optional<io::File> file_;
};

// Few frameworks flush what they save. A power cut must not find the old gone and the new
// unwritten.
void make_survivors_durable(const Plan& plan) {
  if (std::ranges::all_of(plan.decisions, &Decision::keep)) return;
  const Time flushed_by_now = Time::clock::now() - catalog::kSurelyAbandoned;
  std::set<io::Path> folders;
  const auto flush = [&](const io::Path& path, const io::Status& status) {
    if (status.type != io::Status::Type::file) return;
    io::File::open(path).sync();
    folders.insert(io::directory_of(path));
  };
  for (const Decision& decision : plan.decisions) {
    const RunEntry& entry = decision.entry;
    if (!decision.keep || !entry.usable() || entry.modified < flushed_by_now) continue;
    for (const std::string& part : entry.parts) {
      const io::Path path = plan.directory / part;
      // A manager flushes a file before it names it, and the name only afterwards.
      const auto status = entry.record ? std::nullopt : io::link_status_of(path);
      if (status) catalog::visit_tree(path, *status, flush);
      folders.insert(io::directory_of(path));
    }
  }
  for (const io::Path& folder : folders) io::sync_directory(folder);
}

}  // namespace

Collection collect(const std::filesystem::path& directory, const Policy& policy,
                   const CollectOptions& options) {
  return naming_file(directory.string(), [&] {
    const std::optional<io::Status> status = io::status_of(directory);
    if (!status) fail(ErrorKind::not_found, "there is no such directory");
    if (status->type != io::Status::Type::directory) {
      fail(ErrorKind::mismatch, "is not a directory; name the one that holds the checkpoints");
    }
    std::optional<Turn> turn;
    if (!options.dry_run) turn.emplace(directory);

    Collection result{.catalog = read_catalog(directory, options.catalog)};
    catalog::require_goal(result.catalog, policy);
    Plan plan = plan_with_checks(result.catalog, policy, Checks::everything, options.catalog.work);
    if (options.dry_run) {
      result.outcome.plan = std::move(plan);
    } else {
      make_survivors_durable(plan);
      result.outcome = carry_out(std::move(plan));
    }
    return result;
  });
}

}  // namespace ckpt
