// The ways in which `ckpt diff` shows its result.
#pragma once

#include <ckpt/anatomy.h>
#include <ckpt/diff.h>

#include <string>

#include "report.h"

namespace ckpt::cli {

// One of the two checkpoints, or the part of it that --select-a or --select-b chose.
struct Operand {
  std::string name;
  Checkpoint checkpoint;
  Anatomy anatomy;
  std::string subtree;
};

struct Comparison {
  const Operand &a, &b;
  const Diff& diff;

  const Section& section_of(const Pair& pair) const {
    return pair.change == Change::removed ? a.anatomy.section_of(pair.path_a)
                                          : b.anatomy.section_of(pair.path_b);
  }
};

// With `all`, there is a row for every tensor; otherwise the summary takes one screen.
void print_summary(const Comparison& comparison, bool all);
Report report_of(const Comparison& comparison);

}  // namespace ckpt::cli
