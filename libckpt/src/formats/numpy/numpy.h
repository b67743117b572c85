// NumPy's .npy and .npz.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::numpy {

// Nothing if the content is of another format.
std::optional<Checkpoint> open(const Input& input, const OpenOptions& options);

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

}  // namespace ckpt::formats::numpy
