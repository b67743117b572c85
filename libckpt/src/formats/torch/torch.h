// PyTorch's files: torch.save, TorchScript archives and plain pickles.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::torch {

// Nothing if the content is of another format.
std::optional<Checkpoint> open(const Input& input, const OpenOptions& options);

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

}  // namespace ckpt::formats::torch
