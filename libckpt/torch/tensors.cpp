// Tensors, in both directions.
#include "tensors.h"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <ckpt/libtorch.h>
#include <ckpt/walk.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>
#include <utility>

namespace ckpt::libtorch {
namespace {

struct TypePair {
  at::ScalarType theirs;
  DType ours;
};

constexpr auto kTypes = std::to_array<TypePair>({
    {at::kFloat, DType::float32},
    {at::kBFloat16, DType::bfloat16},
    {at::kHalf, DType::float16},
    {at::kDouble, DType::float64},
    {at::kBool, DType::boolean},
    {at::kChar, DType::int8},
    {at::kShort, DType::int16},
    {at::kInt, DType::int32},
    {at::kLong, DType::int64},
    {at::kByte, DType::uint8},
    {at::kUInt16, DType::uint16},
    {at::kUInt32, DType::uint32},
    {at::kUInt64, DType::uint64},
    {at::kComplexHalf, DType::complex32},
    {at::kComplexFloat, DType::complex64},
    {at::kComplexDouble, DType::complex128},
    {at::kFloat8_e4m3fn, DType::float8_e4m3fn},
    {at::kFloat8_e4m3fnuz, DType::float8_e4m3fnuz},
    {at::kFloat8_e5m2, DType::float8_e5m2},
    {at::kFloat8_e5m2fnuz, DType::float8_e5m2fnuz},
    {at::kFloat8_e8m0fnu, DType::float8_e8m0fnu},
    {at::kFloat4_e2m1fn_x2, DType::float4_e2m1fn_x2},
});

bool on_accelerator(const at::Tensor& tensor) { return !tensor.is_cpu() && !tensor.is_meta(); }

Live::Place place_of(const at::Tensor& tensor) {
  Live::Place place{.element_size = static_cast<std::size_t>(tensor.element_size())};
  place.address = tensor.is_meta() ? tensor.unsafeGetTensorImpl() : tensor.mutable_data_ptr();
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    place.axes.push_back({static_cast<std::uint64_t>(tensor.size(axis)),
                          static_cast<std::uint64_t>(tensor.stride(axis))});
  }
  // The bytes of a lazily conjugated or negated view are not its values, so only ATen may copy it.
  if (!tensor.is_cpu() || tensor.is_conj() || tensor.is_neg()) place.device = tensor.device().str();
  return place;
}

class LiveTensor final : public Live {
 public:
  explicit LiveTensor(const at::Tensor& tensor) : Live(place_of(tensor)), tensor_(tensor) {}

  const at::Tensor& tensor() const { return tensor_; }

 private:
  void download(const Block& block, MutableBytes out) const override {
    if (place().device.empty()) return Live::download(block, out);
    const c10::InferenceMode untracked;
    const at::Tensor view = view_of(block);
    const at::Tensor staged = staging_for(view).copy_(view);
    std::memcpy(out.data(), staged.const_data_ptr(), out.size());
  }

  void upload(const Block& block, Bytes bytes) const override {
    if (place().device.empty()) return Live::upload(block, bytes);
    const c10::InferenceMode untracked;
    const at::Tensor view = view_of(block);
    const at::Tensor staged = staging_for(view);
    std::memcpy(staged.mutable_data_ptr(), bytes.data(), bytes.size());
    view.copy_(staged);
  }

  at::Tensor view_of(const Block& block) const {
    std::vector<std::int64_t> sizes, strides;
    for (const Axis& axis : block.axes) {
      sizes.push_back(static_cast<std::int64_t>(axis.size));
      strides.push_back(static_cast<std::int64_t>(axis.stride));
    }
    return tensor_.detach().as_strided(
        sizes, strides, tensor_.storage_offset() + static_cast<std::int64_t>(block.offset));
  }

  // LibTorch caches pinned memory, so the same few buffers come back.
  static at::Tensor staging_for(const at::Tensor& view) {
    return at::empty(view.sizes(), at::dtype(view.scalar_type()).pinned_memory(view.is_cuda()));
  }

  at::Tensor tensor_;
};

}  // namespace

at::Tensor empty_like(const Tensor& like, at::Device device) {
  const auto type = std::ranges::find(kTypes, like.dtype, &TypePair::ours);
  if (type == kTypes.end()) {
    throw Error(ErrorKind::unsupported, "the adapter has no " + std::string(name(like.dtype)));
  }
  const std::vector<std::int64_t> sizes(like.shape.begin(), like.shape.end());
  return at::empty(sizes, at::dtype(type->theirs).device(device));
}

Node to_node(const at::Tensor& tensor) {
  if (!tensor.defined()) throw Error(ErrorKind::mismatch, "the tensor is undefined");
  const auto type = std::ranges::find(kTypes, tensor.scalar_type(), &TypePair::theirs);
  if (type == kTypes.end() || tensor.layout() != at::kStrided || tensor.is_nested()) {
    throw Error(ErrorKind::unsupported,
                "the adapter takes dense, unquantized tensors, and this is a " + tensor.toString());
  }
  // Other threads will copy it, on other streams than the one that may still be computing it.
  if (on_accelerator(tensor)) {
    c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device()).synchronize();
  }
  return Tensor{type->ours, Shape(tensor.sizes().begin(), tensor.sizes().end()),
                std::make_shared<LiveTensor>(tensor)};
}

Node to_node(const TensorDict& tensors) {
  Map map;
  map.type = Object{Object::Form::call, "collections", "OrderedDict", {}, Node::tuple()};
  for (const auto& item : tensors) {
    try {
      map.set(item.key(), to_node(item.value()));
    } catch (const Error& error) {
      throw error.at_path(escape_key(item.key()));
    }
  }
  return tie_aliases(map);
}

at::Tensor to_tensor(const Node& tensor) {
  const SourcePtr& source = tensor.tensor().source;
  if (const auto* live = dynamic_cast<const LiveTensor*>(source.get())) return live->tensor();
  if (!source) return empty_like(tensor.tensor(), at::kMeta);
  at::Tensor copy = empty_like(tensor.tensor(), at::kCPU);
  const Transfer transfer{source,
                          {static_cast<std::byte*>(copy.mutable_data_ptr()), copy.nbytes()}};
  read_into({&transfer, 1});
  source->check();
  return copy;
}

TensorDict to_dict(const Node& tensors) {
  TensorDict dict;
  std::unordered_map<const Source*, at::Tensor> made;
  for (const auto& [key, value] : tensors.map()) {
    const Tensor& stored = value.tensor();
    at::Tensor& tensor = made[stored.source.get()];
    const bool tied = tensor.defined() && stored.source &&
                      std::ranges::equal(stored.shape, tensor.sizes(), [](auto left, auto right) {
                        return std::cmp_equal(left, right);
                      });
    if (!tied) tensor = to_tensor(value);
    dict.insert(key.as_text(), tensor);
  }
  return dict;
}

}  // namespace ckpt::libtorch
