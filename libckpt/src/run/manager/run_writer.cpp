#include "run/manager/run_writer.h"

#include <algorithm>

#include "core/fail.h"
#include "io/directory.h"
#include "run/manager/incremental.h"

namespace ckpt::manager {
namespace {

io::Path made(const io::Path& directory) {
  io::make_directories(directory);
  return directory;
}

// All that decides what tidy() does.
std::string signature_of(const ManagerOptions& options) {
  return fmt::format("keep {}, best {} by {} {}, every {}, within {} s, prefix {}\n", options.keep,
                     options.keep_best, name(options.mode), options.metric, options.keep_every,
                     options.keep_within.count(), options.prefix);
}

bool is_last_the_best(const Series& run) {
  if (run.goals.empty()) return false;
  const std::vector<const RunEntry*> ranking = run.ranked(run.goals[0]);
  return !ranking.empty() && ranking[0] == &run.entries.back();
}

// Where a suffix goes: before ".ckz" or ".mpk.gz", but not inside "loss-0.25".
std::size_t extension_start(const std::string& name) {
  std::size_t start = name.size();
  do {
    start = name.rfind('.', start - 1);
  } while (!format_of_extension(name.substr(start)));
  return start;
}

}  // namespace

RunWriter::RunWriter(io::Path directory, const ManagerOptions& options, Lineage& lineage)
    : directory_(std::move(directory)),
      options_(options),
      lineage_(lineage),
      lock_(made(directory_), signature_of(options)) {
  refresh();
  naming_file(directory_.string(), [&] {
    if (lineage.run.empty() && !catalog_.series.empty()) {
      fail(ErrorKind::mismatch,
           "already has checkpoints; before saving, call resume() or restore() to go on from one, "
           "or fresh() to start a new run beside them");
    }
    if (lineage.newest && *lineage.newest != newest_name(catalog_)) {
      fail(ErrorKind::mismatch,
           "another writer has changed this directory since resume(); resume again, or call "
           "fresh()");
    }
  });
  if (lineage.run.empty()) lineage.run = new_run_id();
  lineage.newest.reset();
}

std::vector<std::string> RunWriter::finish_for_killed(const io::Path& directory,
                                                      const ManagerOptions& options,
                                                      Lineage lineage) {
  try {
    if (!WriterLock::bears(directory, signature_of(options))) return {};
    RunWriter writer(directory, options, lineage);
    // It may have died before its last save's name reached the disk.
    io::sync_directory(directory);
    writer.tidy();
    return writer.take_warnings();
  } catch (const Error&) {
    return {};  // The writer lives, or has a successor, or this process may only read.
  }
}

Policy RunWriter::policy() const {
  Policy policy{.keep = options_.keep,
                .keep_every = options_.keep_every,
                .keep_within = options_.keep_within,
                .run = lineage_.run};
  if (options_.keep_best != 1) policy.keep_best = options_.keep_best;
  return policy;
}

std::string RunWriter::free_name(const Save& save) const {
  std::string wanted = save.request.name;
  if (wanted.empty()) wanted = fmt::format("{}-{}", options_.prefix, save.step);
  if (!format_of_extension(wanted)) wanted += fmt::format(".{}", name(options_.format));
  std::string candidate = wanted;
  for (int version = 2; io::link_status_of(directory_ / candidate); ++version) {
    candidate = std::string(wanted).insert(extension_start(wanted), fmt::format("-v{}", version));
  }
  return candidate;
}

Record RunWriter::record_for(const Save& save) const {
  Record record = next_record(catalog_, lineage_.run, goal_of(options_));
  // The catalog is behind if reading it failed after the last save.
  record.sequence = std::max(record.sequence, last_sequence_ + 1);
  record.name = free_name(save);
  record.step = save.step;
  record.metrics = save.metrics;
  record.awaits_metric = save.request.metric_pending;
  record.named = !save.request.name.empty();
  return record;
}

Series RunWriter::run_with(const Record& record) const {
  const Series* present = catalog_.find_run(lineage_.run);
  Series run = present ? *present : Series{.run = lineage_.run};
  run.goals = record.goals;
  run.entries.push_back({.name = record.name,
                         .record = record,
                         .step = record.step,
                         .metrics = record.metrics,
                         .modified = record.time,
                         .non_finite = 0,
                         .resumable = true,
                         .named = record.named,
                         .awaits_metric = record.awaits_metric});
  return run;
}

bool RunWriter::wants(const Save& save) {
  if (!options_.best_only || !save.request.name.empty() || save.request.metric_pending) return true;
  refresh();
  return is_last_the_best(run_with(record_for(save)));
}

Saved RunWriter::write(const Node& state, const Save& save, const Work& work) {
  if (options_.incremental) refresh();
  const Record record = record_for(save);
  const std::string base = options_.incremental ? choose_base(run_with(record), policy()) : "";
  last_sequence_ = record.sequence;
  // What had this name before is gone.
  recollection_.forget(record.name);
  lineage_.damaged.erase(record.name);
  try {
    publish(state, record, base, work);
  } catch (const Error& error) {
    const bool lost = error.kind() == ErrorKind::corrupt || error.kind() == ErrorKind::not_found;
    if (base.empty() || !lost) throw;
    publish(state, record, "", work);
    warnings_.push_back(fmt::format("saved without a base: {}", error.what()));
    lineage_.damaged.insert(base);
  }
  tidy();
  const RunEntry* best = best_of(catalog_, lineage_.run, options_);
  return {directory_ / record.name, record.step, record.metrics, best && best->name == record.name};
}

void RunWriter::publish(const Node& state, const Record& record, const std::string& base,
                        const Work& work) {
  Checkpoint checkpoint{.root = state, .metadata = record.to_metadata()};
  if (options_.rank != 0) checkpoint.metadata.set(kRankKey, options_.rank);
  if (!lineage_.adopted.empty() && io::link_status_of(directory_ / lineage_.adopted)) {
    checkpoint.metadata.set(kAdoptedKey, lineage_.adopted);
  }
  std::vector<Node> damaged;
  for (const std::string& name : lineage_.damaged) {
    if (io::link_status_of(directory_ / name)) damaged.emplace_back(name);
  }
  if (!damaged.empty()) checkpoint.metadata.set(kDamagedKey, Node::list(std::move(damaged)));
  ckpt::save(
      checkpoint, directory_ / record.name,
      {.replace = false, .base = base.empty() ? io::Path() : directory_ / base, .work = work});
}

void RunWriter::tidy() {
  const auto warn_of = [&](const Error& error) {
    warnings_.push_back(fmt::format("could not tidy up, and will try again: {}", error.what()));
  };
  try {
    refresh();
    try {
      // The link holds its target, so the catalog is out of date once it moves.
      if (link_best()) refresh();
    } catch (const Error& error) {
      warn_of(error);
    }
    const Work work{.threads = options_.work.threads};
    const Outcome outcome = carry_out(plan_with_checks(catalog_, policy(), Checks::health, work));
    std::ranges::for_each(outcome.failures, warn_of);
  } catch (const Error& error) {
    warn_of(error);
  }
}

bool RunWriter::link_best() {
  // A link would keep its target.
  if (options_.keep_best == 0 || !catalog_.find_run(lineage_.run)) return false;
  const RunEntry* best = best_of(catalog_, lineage_.run, options_);
  if (!best) return false;
  const io::Path link = directory_ / (options_.prefix + "-best");
  if (const auto status = io::link_status_of(link)) {
    // A file of that name, or a link to something that no manager wrote, is somebody's own best.
    if (status->type != io::Status::Type::link) return false;
    const std::string target = io::read_link(link);
    const auto is_target = [&](const RunEntry& entry) { return entry.name == target; };
    const auto has_target = [&](const Series& series) {
      return !series.run.empty() && std::ranges::any_of(series.entries, is_target);
    };
    const bool ours = std::ranges::any_of(catalog_.series, has_target) || !io::status_of(link);
    if (target == best->name || !ours) return false;
  }
  io::replace_link(link, best->name);
  return true;
}

}  // namespace ckpt::manager
