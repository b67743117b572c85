#include "ops/restore/identity.h"

#include <ckpt/walk.h>

#include <algorithm>

namespace ckpt {
namespace restore {
namespace {

// Null for an empty tensor too: those share addresses by accident.
const Live::Place* place_of(const Node& tensor) {
  const Live* live = live_of(tensor);
  return live && live->size() != 0 ? &live->place() : nullptr;
}

bool same_axis(const Axis& left, const Axis& right) {
  return left.size == right.size && (left.size == 1 || left.stride == right.stride);
}

}  // namespace

const Live* live_of(const Node& node) {
  return node.is(Kind::tensor) ? dynamic_cast<const Live*>(node.tensor().source.get()) : nullptr;
}

std::size_t TensorHash::operator()(const Node& tensor) const {
  if (const Live::Place* place = place_of(tensor)) return std::hash<void*>{}(place->address);
  const void* source = tensor.tensor().source.get();
  return std::hash<const void*>{}(source ? source : tensor.identity());
}

bool SameTensor::operator()(const Node& left, const Node& right) const {
  if (left == right) return true;
  const Tensor& one = left.tensor();
  const Tensor& other = right.tensor();
  if (!one.source || one.dtype != other.dtype || one.shape != other.shape) return false;
  if (one.source == other.source) return true;
  const Live::Place* here = place_of(left);
  const Live::Place* there = place_of(right);
  return here && there && here->address == there->address && here->device == there->device &&
         std::ranges::equal(here->axes, there->axes, same_axis);
}

Node Ties::tie(const Node& tensor, const Node& contents) {
  const SourcePtr& first = sources_.try_emplace(contents, contents.tensor().source).first->second;
  if (first == tensor.tensor().source) return tensor;
  Tensor tied = tensor.tensor();
  tied.source = first;
  return tied;
}

}  // namespace restore

Node tie_aliases(const Node& tree) {
  restore::Ties ties;
  return replace_tensors(tree, [&](const Node& tensor) { return ties.tie(tensor, tensor); });
}

}  // namespace ckpt
