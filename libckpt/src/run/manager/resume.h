// The three ways in which a manager fills its parts.
#pragma once

#include <ckpt/manager.h>

#include "ops/restore/restoration.h"
#include "run/manager/lineage.h"

namespace ckpt::manager {

class Restorer {
 public:
  // For one call. The arguments must outlive it.
  Restorer(const io::Path& directory, const std::vector<Part>& parts, const RestoreOptions& options,
           unsigned rank)
      : directory_(directory), parts_(parts), options_(options), rank_(rank) {}

  // Both change `lineage` only if they succeed.
  std::optional<Resumed> resume(Lineage& lineage);
  Resumed restore(const io::Path& path, Lineage& lineage);

  RestoreReport initialize(const io::Path& path);

  // Whether any part was changed, even by a call that failed.
  bool touched() const { return touched_; }

 private:
  Resumed load(const io::Path& path, Checkpoint checkpoint, restore::Rules rules);
  RestoreReport fill(const io::Path& path, const restore::Survey& survey,
                     const Checkpoint& checkpoint, restore::Rules rules);

  const io::Path& directory_;
  const std::vector<Part>& parts_;
  const RestoreOptions& options_;
  unsigned rank_;
  bool touched_ = false;
  // Parts have been given their state, so no other checkpoint can undo this one.
  bool handed_over_ = false;
};

}  // namespace ckpt::manager
