// A directory of checkpoints, ours or another framework's: what it holds, and which is which.
#pragma once

#include <ckpt/tree.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace CKPT_PUBLIC ckpt {

using Metrics = std::map<std::string, double>;
using Time = std::chrono::system_clock::time_point;

enum class Mode : std::uint8_t { min, max };

std::string_view name(Mode mode);
// Throws `mismatch` for anything but "min" and "max".
Mode mode_named(std::string_view name);

// What makes a checkpoint the best. NaN never is, and a tie goes to the later one.
struct Goal {
  std::string metric{};
  Mode mode = Mode::min;

  bool operator==(const Goal&) const = default;
};

// What a manager writes into Checkpoint::metadata. Start from next_record().
struct Record {
  std::string run{};
  std::int64_t sequence = 0;
  // The name of the file or directory. Under any other name it is a copy, and not part of the run.
  std::string name{};
  std::int64_t step = 0;
  Metrics metrics{};
  // All that the run has ever been ranked by, the current one first.
  std::vector<Goal> goals{};
  // The current goal's metric will come through attach_metrics().
  bool awaits_metric = false;
  // The caller chose the name, so it is never collected.
  bool named = false;
  Time time{};

  Map to_metadata() const;
  // Nothing unless `metadata` holds a whole record.
  static std::optional<Record> from_metadata(const Map& metadata);
};

enum class Condition : std::uint8_t {
  complete,      // Nothing is missing, but its tensors have not been read.
  intact,        // Every stored byte was read and checked.
  unverifiable,  // Complete, in a format that libckpt does not read.
  unfinished,    // Its save has not ended, or never did.
  damaged,
  unreadable,  // An I/O error or unexpected content. That is not damage, and it is never removed.
};

std::string_view name(Condition condition);

// One checkpoint of a catalog. Names are relative to the catalog's directory.
struct RunEntry {
  struct File {
    std::uint64_t device = 0, inode = 0, link_count = 0, size = 0;
    Time modified{};
  };

  // The tensors of one file that hold NaN or infinity.
  struct Flaws {
    std::size_t part = 0;
    std::string within{};  // "/model.pt" if the part is a directory.
    std::vector<std::string> tensors{};
  };

  std::string name{};
  // The files and directories that make it up, `name` first.
  std::vector<std::string> parts{};
  // Those and all within them. Only regular files have a size.
  std::vector<File> files{};
  // Only if it belongs to the run that the record names.
  std::optional<Record> record{};

  std::optional<std::int64_t> step{};
  Metrics metrics{};  // Late ones included.
  Time modified{};

  Condition condition = Condition::complete;
  std::string problem{};  // Why it is not usable().
  // How many tensors hold NaN or infinity: known for ckz, and otherwise once it has been read.
  std::optional<std::uint64_t> non_finite{};
  std::vector<Flaws> flaws{};  // Once it has been read.
  bool holds_nan = false;
  bool resumable = false;  // It holds more than weights.
  // Like "optimizer-5.pt", it serves only together with other checkpoints of its step.
  bool supplement = false;

  bool named = false;  // Like "last.ckpt" and "best.pth": it is kept and fills no slot.
  bool pinned = false;
  bool awaits_metric = false;
  bool declared_best = false;    // By its name, or by the framework's own records.
  bool declared_latest = false;  // By a pointer file.
  // Why it must stay under any policy, such as "target of last_checkpoint".
  std::vector<std::string> holds{};
  // What it cannot be read without: its base, and the checkpoints that links inside it lead to.
  std::vector<std::string> needs{};

  bool usable() const { return condition <= Condition::unverifiable; }
  std::uint64_t size() const;
  // When it was saved: by its record, which survives copying, or else by its files.
  Time time() const { return record ? record->time : modified; }
};

// Checkpoints that are counted together: a manager's run, or the names that follow one pattern.
struct Series {
  std::string name{};    // "epoch-*.pt", "run 3f2a..."
  std::string layout{};  // "libckpt", "PyTorch Lightning", "numbered files", ...
  std::string run{};     // Empty unless a manager wrote it.
  std::vector<Goal> goals{};
  // If the layout has a best that cannot be determined: why not.
  std::string doubt{};
  // Oldest first: by sequence in a run, otherwise by step.
  std::vector<RunEntry> entries{};

  // The usable entries that have the goal's metric, best first.
  std::vector<const RunEntry*> ranked(const Goal& goal) const;
  // By the first goal, or else the one declared best; null if there is none.
  const RunEntry* best() const;
};

// An abandoned temporary of ours, or what an interrupted removal left.
struct Leftover {
  std::string name{};
  std::uint64_t size = 0;
};

struct Catalog {
  std::filesystem::path directory{};
  // In each folder, runs come last, in the order of their latest saves.
  std::vector<Series> series{};
  // What is no checkpoint and is left alone.
  std::vector<std::string> others{};
  std::vector<Leftover> leftovers{};
  // For each layout that was seen but that libckpt does not collect, a sentence that says so.
  std::vector<std::string> unsupported{};

  // Null if there is none.
  const Series* find_run(std::string_view run) const;
  // What a resume would try, newest first, unusable ones included: the latest run if there is one,
  // and otherwise the other frameworks' checkpoints, starting at the one that a pointer file names.
  std::vector<const RunEntry*> resume_order() const;
  // These give usable entries, or null.
  const RunEntry* latest() const;
  const RunEntry* best() const;

  // For damage that you have found and that opening the checkpoint does not show.
  void mark_damaged(std::string_view name);
  // Makes another framework's checkpoint the oldest of a run, so that it is collected with it.
  // Returns null if either is missing, or if the file is newer than the run.
  RunEntry* adopt(std::string_view run, std::string_view name);
};

// Which folders beneath a directory are read too. Each has series of its own.
enum class Reach : std::uint8_t {
  none,
  customary,  // lightning_logs, version_N, checkpoints and checkpoint, where nothing else is found.
  recursive,
};

struct CatalogOptions {
  Reach reach = Reach::none;
  // Counts Lightning's version_N folders together.
  bool as_one_run = false;
  // Names to collect, such as "model.{step}-*.h5". All others are then kept.
  std::string pattern{};
  Work work{};
};

// Opens each checkpoint but reads no weights. A directory that does not exist is `not_found`.
Catalog read_catalog(const std::filesystem::path& directory, const CatalogOptions& options = {});

// Reads every byte of a `complete` entry of the catalog of `directory`, and notes in it what that
// showed. It throws nothing for a bad file.
void verify_entry(const std::filesystem::path& directory, RunEntry& entry, const Work& work = {});

// Makes the directory and its parents, durably, or a checkpoint could vanish with them.
void make_run_directory(const std::filesystem::path& directory);
std::string new_run_id();
// The record for the next save of `run`, with its sequence, goals and time filled in.
Record next_record(const Catalog& catalog, const std::string& run, const std::optional<Goal>& goal);

// Turns DIR@latest, DIR@best and DIR@STEP into a checkpoint's path. Any other path, and any that
// exists, comes back as it is.
std::filesystem::path resolve(const std::filesystem::path& path);

// These write small hidden files beside the checkpoint, durably, and are safe beside a manager or
// `ckpt gc`. pin() and unpin() return whether anything changed.
bool pin(const std::filesystem::path& checkpoint);
bool unpin(const std::filesystem::path& checkpoint);
// Adds to, or overrides, the metrics of a checkpoint that has a record.
void attach_metrics(const std::filesystem::path& checkpoint, const Metrics& metrics);

}  // namespace CKPT_PUBLIC ckpt
