#pragma once

#include <ckpt/diff.h>

namespace ckpt::examine {

// The selected pairs, with their `change` settled unless both are tensors. Leaves that are equal,
// are no tensors and keep their paths are left out.
std::vector<Pair> pair_leaves(const Node& a, const Node& b, const DiffOptions& options);

}  // namespace ckpt::examine
