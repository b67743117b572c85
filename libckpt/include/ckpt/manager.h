// Saving and resuming a training run in one directory.
//
//   ckpt::Manager run("run", {{"model", model}, {"optimizer", optimizer}}, {.keep = 2});
//   const auto resumed = run.resume();
//   for (auto step = resumed ? *resumed->step + 1 : 1; step <= last; ++step) {
//     train();
//     if (step % 1000 == 0) run.save_async(step);
//   }
//   run.close();
#pragma once

#include <ckpt/restore.h>
#include <ckpt/run.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

struct ManagerOptions {
  // As in Policy. The best are kept besides the newest.
  std::uint64_t keep = 3;
  std::uint64_t keep_best = 1;
  std::uint64_t keep_every = 0;
  std::chrono::seconds keep_within{};

  // What makes a checkpoint the best. Without a metric, a resumed run keeps the one that it had.
  std::string metric{};
  Mode mode = Mode::min;
  // Writes only checkpoints that are the best so far, or named, or still to be evaluated.
  bool best_only = false;

  // Files are called PREFIX-STEP.FORMAT, and PREFIX-best links to the best.
  std::string prefix = "checkpoint";
  Format format = Format::ckz;
  // Stores differences from an earlier checkpoint while that is cheaper. It may keep one
  // checkpoint beyond the policy, as the base; with keep = 1 it does nothing.
  bool incremental = false;

  unsigned rank = 0;
  // If false, each rank needs a directory of its own.
  bool only_rank_zero_writes = true;

  // For saving. A save in the background reports no progress.
  Work work{};
  // Called on the caller's thread. By default, warnings go to standard error.
  std::function<void(const std::string& warning)> warn{};
};

struct SaveRequest {
  // A file name of your own; without an extension, it gets the format's. It is never collected.
  std::string name{};
  // The metric will come through attach(); the checkpoint is kept until then.
  bool metric_pending = false;
};

struct Saved {
  // Empty if nothing was written, because of the rank or `best_only`.
  std::filesystem::path path{};
  // Another framework's checkpoint may not tell.
  std::optional<std::int64_t> step{};
  Metrics metrics{};
  bool is_best = false;
};

struct Resumed {
  std::filesystem::path path{};
  std::optional<std::int64_t> step{};
  Metrics metrics{};
  // Why each newer checkpoint was passed over; file() is its path.
  std::vector<Error> damaged{};
  RestoreReport report{};
};

// Use it from one thread at a time. The first save makes it the directory's one writer until
// close(); any number of managers may read meanwhile.
class Manager {
 public:
  Manager(const std::filesystem::path& directory, std::vector<Part> parts,
          ManagerOptions options = {});
  Manager(Manager&&) noexcept;
  Manager& operator=(Manager&&) noexcept;
  // Closes. A failure can only be warned of here, so call close() yourself.
  ~Manager();

  // In a directory that has checkpoints, saving fails until one of these three has been called.

  // Restores the newest intact checkpoint. Returns nothing if there is none to resume, and throws
  // if all are damaged. Keys match only up to wrappers.
  std::optional<Resumed> resume(const RestoreOptions& options = {});
  // Restores exactly this checkpoint, or DIR@best and the like. One of a run in this directory
  // rewinds that run.
  Resumed restore(const std::filesystem::path& path, const RestoreOptions& options = {});
  // Starts a new run beside what is there, which stays.
  void fresh();

  // Loads only the models' weights, as load_into() does. For a single model, they are found in
  // the file whatever they are called.
  RestoreReport initialize(const std::filesystem::path& path, const RestoreOptions& options = {});

  // Durable on return. Old checkpoints are then collected.
  Saved save(std::int64_t step, const Metrics& metrics = {}, const SaveRequest& request = {});
  // Returns once the state is copied, after waiting for the save before it. If it fails, the next
  // call that saves, restores, attaches, waits or closes throws the error and does nothing else.
  void save_async(std::int64_t step, const Metrics& metrics = {}, const SaveRequest& request = {});
  // The result of the save in flight, if there is one.
  std::optional<Saved> wait();
  // Adds metrics to the latest checkpoint of that step, without rewriting it.
  Saved attach(std::int64_t step, const Metrics& metrics);
  // Waits, and gives up the directory even if that throws.
  void close();

  // These read the directory, once a save in flight has ended. They cover the manager's run if it
  // has checkpoints, and otherwise what resume() would try.
  bool has_checkpoint() const { return latest().has_value(); }
  std::optional<Saved> latest() const;
  std::optional<Saved> best() const;
  // Oldest first, without those that are known to be damaged.
  std::vector<Saved> list() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace CKPT_PUBLIC ckpt
