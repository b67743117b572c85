// Publishing a manager's checkpoints and collecting the old ones.
#pragma once

#include <ckpt/retention.h>

#include <string>
#include <utility>
#include <vector>

#include "run/manager/lineage.h"
#include "run/manager/writer_lock.h"

namespace ckpt::manager {

struct Save {
  std::int64_t step;
  Metrics metrics;
  SaveRequest request;
};

// The one writer of a directory. It is used by one thread at a time, though not always the same.
class RunWriter {
 public:
  // Throws if there is another writer, or if saving would disown checkpoints by accident. A
  // lineage without a run starts one. Both references must outlive this.
  RunWriter(io::Path directory, const ManagerOptions& options, Lineage& lineage);

  // If a writer with these options was killed, does the tidying that it may have left undone.
  static std::vector<std::string> finish_for_killed(const io::Path& directory,
                                                    const ManagerOptions& options, Lineage lineage);

  // False if `best_only` rules it out.
  bool wants(const Save& save);
  Saved write(const Node& state, const Save& save, const Work& work);
  // Brings the link to the best up to date and collects. It only warns of failure.
  void tidy();

  // Since the last call.
  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  void refresh() { catalog_ = catalog_of(directory_, lineage_, &recollection_); }
  Policy policy() const;
  Record record_for(const Save& save) const;
  std::string free_name(const Save& save) const;
  // The run as it will be once `record` is written.
  Series run_with(const Record& record) const;
  void publish(const Node& state, const Record& record, const std::string& base, const Work& work);
  // Returns whether it moved the link.
  bool link_best();

  io::Path directory_;
  const ManagerOptions& options_;
  Lineage& lineage_;
  WriterLock lock_;
  catalog::Recollection recollection_;
  // As of the last save. Others may add pins and metrics, but no checkpoints to the run.
  Catalog catalog_;
  std::int64_t last_sequence_ = -1;
  std::vector<std::string> warnings_;
};

}  // namespace ckpt::manager
