// TorchScript archives, which LibTorch's torch::save also writes, hold nested module objects.
#pragma once

#include <ckpt/tree.h>

namespace ckpt::formats::torch {

// The same values as Python would have saved them: a module as its state dict, and an optimizer
// with its state numbered by parameter. `constants` are those of the archive's code.
Node flatten_script(const Node& root, const Node& constants);

}  // namespace ckpt::formats::torch
