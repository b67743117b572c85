#pragma once

#include <ckpt/burn.h>

#include <functional>
#include <span>
#include <vector>

#include "ops/burn/weights.h"

namespace ckpt::ops {

// What the shapes and neighbours of a layer's matrix show.
enum class Evidence : std::uint8_t {
  none,
  transposed,
  as_is,
  // A Linear that needs no transposing, such as GPT-2's Conv1D.
  linear_as_is,
  // A Linear, but square, so that its shape does not show which way it is stored.
  square_linear,
};

// For each weight, whether Burn needs it transposed. `examine` is asked about each matrix, by its
// position. Throws `mismatch` if neither that nor `kinds` settles one.
std::vector<bool> orient(std::span<const Weight> weights, const MatrixKinds& kinds,
                         const std::function<Evidence(std::size_t position)>& examine);

}  // namespace ckpt::ops
