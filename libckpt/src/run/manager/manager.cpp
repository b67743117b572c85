#include <ckpt/manager.h>
#include <ckpt/walk.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "io/directory.h"
#include "run/manager/capture.h"
#include "run/manager/resume.h"
#include "run/manager/run_writer.h"

namespace ckpt {
namespace {

using manager::Restorer;
using manager::Save;

void require_file_name(std::string_view what, const std::string& name) {
  if (!io::is_plain_name(name) || name.starts_with('.')) {
    fail(ErrorKind::mismatch, "the {} '{}' must be a visible file name, with no directory", what,
         name);
  }
}

void require_valid(const std::vector<Part>& parts) {
  if (parts.empty()) fail(ErrorKind::mismatch, "a manager needs at least one part");
  std::set<std::string_view> names;
  for (const Part& part : parts) {
    if (part.name.empty() || escape_key(part.name) != part.name) {
      fail(ErrorKind::mismatch, "the part name '{}' is empty or has a '/' or '~'", part.name);
    }
    if (!names.insert(part.name).second)
      fail(ErrorKind::mismatch, "two parts are called '{}'", part.name);
    if (!part.state) fail(ErrorKind::mismatch, "the part '{}' is null", part.name);
  }
}

void require_valid(const ManagerOptions& options) {
  require_file_name("prefix", options.prefix);
  if (options.keep == 0) fail(ErrorKind::mismatch, "`keep` must be at least 1");
  if (options.mode != Mode::min && options.mode != Mode::max) {
    fail(ErrorKind::mismatch, "`mode` must be min or max");
  }
  if (options.best_only && options.metric.empty()) {
    fail(ErrorKind::mismatch, "`best_only` needs a `metric`");
  }
  if (!format_named(name(options.format))) {
    fail(ErrorKind::unsupported, "{} can be read but not written", name(options.format));
  }
  if (options.incremental && options.format != Format::ckz) {
    fail(ErrorKind::mismatch, "`incremental` needs the ckz format");
  }
}

// A later change of the working directory must not move the run.
io::Path anchored(const io::Path& directory) {
  if (directory.empty()) fail(ErrorKind::mismatch, "the run's directory is an empty path");
  return std::filesystem::absolute(directory);
}

}  // namespace

class Manager::State {
 public:
  State(const io::Path& directory, std::vector<Part> parts, ManagerOptions options)
      : directory_(anchored(directory)), parts_(std::move(parts)), options_(std::move(options)) {
    require_valid(parts_);
    require_valid(options_);
    if (writes()) io::make_directories(directory_);
  }

  bool in_forked_child() const { return ::getpid() != process_; }

  void warn(const std::string& warning) const {
    if (options_.warn) {
      options_.warn(printable(warning));
    } else {
      std::fprintf(stderr, "libckpt: warning: %s\n", printable(warning).c_str());
    }
  }

  std::optional<Resumed> resume(const RestoreOptions& options) {
    std::optional<Resumed> resumed;
    restoring(options, [&](Restorer& restorer) { resumed = restorer.resume(lineage_); });
    if (resumed) {
      mixed_ = false;
      announce(*resumed);
    } else if (const Catalog all = catalog(); !all.series.empty()) {
      warn(fmt::format(
          "{}: starting afresh, since {} is no part of a run; restore() it to go on from it",
          directory_.string(), all.series[0].entries.back().name));
    }
    return resumed;
  }

  Resumed restore(const io::Path& path, const RestoreOptions& options) {
    Resumed resumed;
    restoring(options,
              [&](Restorer& restorer) { resumed = restorer.restore(resolve(path), lineage_); });
    mixed_ = false;
    announce(resumed);
    return resumed;
  }

  RestoreReport initialize(const io::Path& path, const RestoreOptions& options) {
    Resumed resumed{.path = path};
    restoring(options,
              [&](Restorer& restorer) { resumed.report = restorer.initialize(resolve(path)); });
    announce(resumed);
    return std::move(resumed.report);
  }

  void fresh() {
    begin_call();
    lineage_ = {.run = new_run_id()};
    mixed_ = false;
  }

  Saved save(const Save& save) {
    if (!prepare(save)) return unwritten(save);
    Saved saved = writer_->write(state_of(parts_), save, options_.work);
    deliver_warnings();
    return saved;
  }

  void save_async(Save save) {
    if (!prepare(save)) {
      pending_ = std::async(std::launch::deferred, unwritten, std::move(save));
      return;
    }
    Node state = manager::capture(state_of(parts_), captured_, options_.work.threads);
    pending_ =
        std::async(std::launch::async, [this, state = std::move(state), save = std::move(save)] {
          return writer_->write(state, save, {.threads = options_.work.threads});
        });
  }

  std::optional<Saved> wait() {
    if (in_forked_child()) fail(ErrorKind::mismatch, "a manager cannot be used in a forked child");
    if (!pending_.valid()) return std::nullopt;
    Saved saved = pending_.get();
    deliver_warnings();
    return saved;
  }

  Saved attach(std::int64_t step, const Metrics& metrics) {
    begin_call();
    if (!writes()) return unwritten({step, metrics, {}});
    attach_metrics(find_step(step).path, metrics);
    Saved saved = find_step(step);
    if (writer_) writer_->tidy();
    deliver_warnings();
    return saved;
  }

  void close() {
    const bool was_open = !std::exchange(closed_, true);
    try {
      wait();
      if (was_open) finish_for_killed();
    } catch (...) {
      release();
      throw;
    }
    release();
  }

  std::optional<Saved> best() const {
    const Catalog all = catalog();
    const RunEntry* best = manager::best_of(all, lineage_.run, options_);
    return best ? std::optional(manager::describe(all, *best, best)) : std::nullopt;
  }

  std::vector<Saved> list() const {
    const Catalog all = catalog();
    std::vector<const RunEntry*> entries;
    if (const Series* run = lineage_.run.empty() ? nullptr : all.find_run(lineage_.run)) {
      for (const RunEntry& entry : run->entries) entries.push_back(&entry);
    } else {
      entries = all.resume_order();
      std::ranges::reverse(entries);
    }
    const RunEntry* best = manager::best_of(all, lineage_.run, options_);
    std::vector<Saved> listed;
    for (const RunEntry* entry : entries) {
      if (entry->usable()) listed.push_back(manager::describe(all, *entry, best));
    }
    return listed;
  }

 private:
  static Saved unwritten(const Save& save) { return {.step = save.step, .metrics = save.metrics}; }

  bool writes() const { return options_.rank == 0 || !options_.only_rank_zero_writes; }

  // A save in flight may add to the lineage, and is about to change the directory.
  Catalog catalog() const {
    if (pending_.valid() && !in_forked_child()) pending_.wait();
    return manager::catalog_of(directory_, lineage_);
  }

  void begin_call() {
    if (closed_) fail(ErrorKind::mismatch, "the manager is closed");
    wait();
  }

  // A run that was killed just after its last save resumes, and has nothing more to save.
  void finish_for_killed() {
    if (writer_ || !writes() || !lineage_.newest) return;
    for (const std::string& warning :
         manager::RunWriter::finish_for_killed(directory_, options_, lineage_)) {
      warn(warning);
    }
  }

  void release() {
    if (in_forked_child()) return;
    writer_.reset();
    captured_ = Buffer();
  }

  void restoring(const RestoreOptions& options, const std::function<void(Restorer&)>& action) {
    begin_call();
    Restorer restorer(directory_, parts_, options, options_.rank);
    try {
      action(restorer);
    } catch (const Error& error) {
      mixed_ = mixed_ || restorer.touched();
      throw restorer.touched() ? restore::partly_overwritten(error) : error;
    } catch (...) {
      mixed_ = mixed_ || restorer.touched();
      throw;
    }
  }

  void announce(const Resumed& resumed) const {
    for (const Error& error : resumed.damaged) {
      warn(fmt::format("skipped a damaged checkpoint: {}", error.what()));
    }
    const std::string file = resumed.path.string();
    for (const std::string& note : resumed.report.notes) warn(fmt::format("{}: {}", file, note));
    if (!resumed.report.with_nan.empty()) {
      warn(fmt::format("{}: holds NaN in {}", file, some_of(resumed.report.with_nan)));
    }
  }

  // Returns whether there is anything to write.
  bool prepare(const Save& save) {
    begin_call();
    if (!save.request.name.empty()) require_file_name("name", save.request.name);
    if (mixed_) {
      fail(ErrorKind::mismatch,
           "a failed restore left the state partly overwritten; restore again, "
           "or call fresh(), before saving");
    }
    if (!writes()) return false;
    check_metric(save);
    if (!writer_) writer_.emplace(directory_, options_, lineage_);
    return writer_->wants(save);
  }

  void check_metric(const Save& save) {
    const std::string& metric = options_.metric;
    if (metric.empty() || save.metrics.contains(metric) || save.request.metric_pending) return;
    if (options_.best_only && save.request.name.empty()) {
      fail(ErrorKind::mismatch, "`best_only` needs the metric '{}' at each save", metric);
    }
    if (!save.metrics.empty() && !std::exchange(warned_of_metric_, true)) {
      warn(fmt::format("step {} has metrics, but not '{}', so it cannot be the best", save.step,
                       metric));
    }
  }

  Saved find_step(std::int64_t step) const {
    const std::vector<Saved> all = list();
    const auto found = std::ranges::find(all.rbegin(), all.rend(), step, &Saved::step);
    if (found != all.rend()) return *found;
    throw Error(ErrorKind::not_found,
                fmt::format("has no checkpoint of step {}; save with `metric_pending` to have one "
                            "kept until its metric comes",
                            step))
        .in_file(directory_.string());
  }

  void deliver_warnings() {
    if (!writer_) return;
    for (const std::string& warning : writer_->take_warnings()) warn(warning);
  }

  const io::Path directory_;
  const std::vector<Part> parts_;
  const ManagerOptions options_;
  const int process_ = ::getpid();
  manager::Lineage lineage_;
  bool mixed_ = false, closed_ = false, warned_of_metric_ = false;

  // While a save is pending, its thread has these two to itself.
  std::optional<manager::RunWriter> writer_;
  Buffer captured_;
  std::future<Saved> pending_;
};

Manager::Manager(const std::filesystem::path& directory, std::vector<Part> parts,
                 ManagerOptions options)
    : state_(std::make_unique<State>(directory, std::move(parts), std::move(options))) {}

Manager::Manager(Manager&&) noexcept = default;

Manager& Manager::operator=(Manager&& other) noexcept {
  Manager closing(std::move(*this));
  state_ = std::move(other.state_);
  return *this;
}

Manager::~Manager() {
  if (!state_) return;
  // The thread and the lock belong to the parent.
  if (state_->in_forked_child()) {
    [[maybe_unused]] const State* abandoned = state_.release();
    return;
  }
  try {
    state_->close();
  } catch (const std::exception& error) {
    // Not through `warn`, which may throw, or be gone by now.
    std::fprintf(stderr, "libckpt: error: the last save failed: %s\n", error.what());
  }
}

std::optional<Resumed> Manager::resume(const RestoreOptions& options) {
  return state_->resume(options);
}
Resumed Manager::restore(const std::filesystem::path& path, const RestoreOptions& options) {
  return state_->restore(path, options);
}
void Manager::fresh() { state_->fresh(); }
RestoreReport Manager::initialize(const std::filesystem::path& path,
                                  const RestoreOptions& options) {
  return state_->initialize(path, options);
}
Saved Manager::save(std::int64_t step, const Metrics& metrics, const SaveRequest& request) {
  return state_->save({step, metrics, request});
}
void Manager::save_async(std::int64_t step, const Metrics& metrics, const SaveRequest& request) {
  state_->save_async({step, metrics, request});
}
std::optional<Saved> Manager::wait() { return state_->wait(); }
Saved Manager::attach(std::int64_t step, const Metrics& metrics) {
  return state_->attach(step, metrics);
}
void Manager::close() { state_->close(); }

std::optional<Saved> Manager::latest() const {
  const std::vector<Saved> all = list();
  return all.empty() ? std::nullopt : std::optional(all.back());
}
std::optional<Saved> Manager::best() const { return state_->best(); }
std::vector<Saved> Manager::list() const { return state_->list(); }

}  // namespace ckpt
