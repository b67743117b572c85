// Carrying out the fills of a plan.
#pragma once

#include "ops/restore/plan.h"

namespace ckpt::restore {

// Reads the stored tensors and drops the bytes. Throws what writing them would.
void rehearse(std::span<const Fill> fills, const Work& work);

// Returns the paths of the tensors that hold NaN.
std::vector<std::string> transfer(std::span<const Fill> fills, const Work& work);

}  // namespace ckpt::restore
