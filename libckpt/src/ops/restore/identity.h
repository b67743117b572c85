// Telling when two tensor nodes stand for the same memory.
#pragma once

#include <ckpt/live.h>

#include <unordered_map>

namespace ckpt::restore {

// Null unless `node` is a live tensor.
const Live* live_of(const Node& node);

struct TensorHash {
  std::size_t operator()(const Node& tensor) const;
};

struct SameTensor {
  bool operator()(const Node& left, const Node& right) const;
};

template <class Value>
using ByTensor = std::unordered_map<Node, Value, TensorHash, SameTensor>;

// Gives tensors that stand for the same memory one source.
class Ties {
 public:
  // `tensor` with the source of the first one seen that is the same as `contents`.
  Node tie(const Node& tensor, const Node& contents);

 private:
  ByTensor<SourcePtr> sources_;
};

}  // namespace ckpt::restore
