// One restore, step by step, for callers that fall back on another checkpoint after damage.
#pragma once

#include <ckpt/restore.h>

#include "ops/restore/plan.h"

namespace ckpt::restore {

struct Rules {
  // See MatchOptions.
  bool by_suffix = true;
  // False if the checkpoint was written by another rank.
  bool local_parts = true;
  // Also checks the stored bytes that no value depends on.
  bool audit = false;
};

class Restoration {
 public:
  // Checks everything and makes room for new tensors, but changes no part. `survey` and `options`
  // must outlive it.
  Restoration(const Survey& survey, const Checkpoint& checkpoint, const RestoreOptions& options,
              Rules rules);

  // Fills the live tensors, setting `touched` just before. If this throws `corrupt`, then any
  // restore into the same parts that succeeds leaves nothing of this one.
  void read(bool& touched);
  // Hands each part its state.
  RestoreReport finish();

 private:
  struct Step {
    const LivePart* live;
    Node state;
  };

  void plan_part(const LivePart& live, const Node& root, bool local_parts);

  Plan plan_;
  std::function<void()> audit_;
  std::vector<Step> steps_;
};

// The same error, saying that the target is partly overwritten.
Error partly_overwritten(const Error& error);

}  // namespace ckpt::restore
