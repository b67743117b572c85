#pragma once

#include <ckpt/tree.h>

namespace ckpt::formats::dcp {

// A box within a tensor, and its elements in row-major order. It is not empty.
struct Shard {
  Shape offsets, sizes;
  SourcePtr source;
};

// The elements of `whole`. Throws `corrupt` unless the shards cover each of them exactly once.
SourcePtr join(const Tensor& whole, std::vector<Shard> shards);

}  // namespace ckpt::formats::dcp
