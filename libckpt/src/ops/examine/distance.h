#pragma once

#include <ckpt/diff.h>

#include <span>

namespace ckpt::examine {

// Reads the tensors of each pair and sets its distance. They have data and one shape, and either
// one dtype or two that hold as many numbers.
void measure_distances(std::span<Pair* const> pairs, const DiffOptions& options);

}  // namespace ckpt::examine
