// Finding what the blobs of a file can be predicted from among each other.
#pragma once

#include "container/trial.h"

namespace ckpt::container {

// Pairs master copies and averages with their weights, and equal blobs with each other. The numbers
// of `blobs` are their positions.
void refer_within_file(std::span<PendingBlob> blobs, std::span<const std::string> paths,
                       const Work& work);

}  // namespace ckpt::container
