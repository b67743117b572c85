#include "formats/torch/dialect.h"

#include "core/fail.h"
#include "formats/pickle/builtins.h"
#include "formats/storage/elementwise.h"
#include "formats/torch/legacy.h"
#include "formats/torch/names.h"

namespace ckpt::formats::torch {
namespace {

using pickle::is_named;

bool is_true(const Node* flag) { return flag && (*flag == true || *flag == 1); }

// The attributes may be another tensor's too, so they are copied.
void set_attribute(Tensor& tensor, const char* key, Node value) {
  Map attributes = tensor.attributes.is(Kind::map) ? tensor.attributes.map() : Map();
  if (value == false) {
    attributes.erase(key);
  } else {
    attributes.set(key, std::move(value));
  }
  tensor.attributes = attributes.empty() ? Node() : Node(std::move(attributes));
}

Tensor with_gradient_flag(Tensor tensor, const Node* requires_grad) {
  if (is_true(requires_grad) || tensor.attributes.is(Kind::map)) {
    set_attribute(tensor, "requires_grad", is_true(requires_grad));
  }
  return tensor;
}

std::optional<Tensor> make_parameter(const Node* data, bool requires_grad) {
  if (!data || !data->is(Kind::tensor)) return std::nullopt;
  Tensor tensor = data->tensor();
  set_attribute(tensor, "parameter", true);
  set_attribute(tensor, "requires_grad", requires_grad);
  return tensor;
}

// From XLA and the like: the data on the CPU, dtype, device, requires_grad.
std::optional<Tensor> rebuild_device_tensor(const Node& arguments) {
  if (!arguments[0].is(Kind::tensor)) return std::nullopt;
  const Tensor& data = arguments[0].tensor();
  if (data.dtype != dtype_of(arguments[1])) return std::nullopt;
  return with_gradient_flag({data.dtype, data.shape, data.source}, arguments.find(3));
}

Node quantization_of(const Node& parameters) {
  Map quantization{{"scheme", parameters[0].object().name},
                   {"scale", parameters[1]},
                   {"zero_point", parameters[2]}};
  if (const Node* axis = parameters.find(3)) quantization.set("axis", *axis);
  return quantization;
}

const Tensor& storage_in(const Node& arguments) {
  const Tensor& storage = arguments[0].tensor();
  if (!storage.source) fail(ErrorKind::mismatch, "a tensor's storage has no data");
  return storage;
}

}  // namespace

// ("storage", class, key, device, count), to which legacy files add a window or None.
Node Dialect::persistent(const Node& id) {
  if (!find_storage_) return pickle::Dialect::persistent(id);
  // Legacy files keep the source text of each nn.Module class, after the class itself.
  if (id[0].as_text() == "module") return id[1];
  const DType dtype = dtype_of_storage(id[1]);
  const std::uint64_t unit = storage_unit(dtype);
  const std::uint64_t size = Tensor{DType::uint8, {id[4].as_unsigned(), unit}}.byte_size();
  SourcePtr source = find_storage_(id[2].as_text(), dtype, size);
  if (big_endian_) {
    source = swapped_.try_emplace(source, storage::from_big_endian(source, dtype)).first->second;
  }
  const Node* window = id.find(5);
  if (window && window->has_items() && unit * 8 == info(dtype).bits) {
    source =
        views_.view(source, {dtype, (*window)[1].as_unsigned(), {(*window)[2].as_unsigned()}, {1}});
  }
  const std::uint64_t count = source->size() / unit * (unit * 8 / info(dtype).bits);
  return Tensor{dtype, {count}, std::move(source), storage_attributes_};
}

std::optional<Node> Dialect::call(const Object& function, const Node& arguments) {
  if (std::optional<Tensor> tensor = rebuild(function, arguments)) return std::move(*tensor);
  // These only tell TorchScript the type of a list or dict.
  if (function.module == "torch.jit._pickle" &&
      (function.name.starts_with("build_") || function.name == "restore_type_tag") &&
      function.name != "build_tensor_from_id") {
    return arguments[0];
  }
  if (!find_storage_ && is_named(function, "torch.storage", "_load_from_bytes")) {
    if (const SourcePtr file = pickle::bytes_in(arguments[0])) return read_legacy(file);
  }
  return numpy::Dialect::call(function, arguments);
}

std::optional<Node> Dialect::build(const Object& object, const Node& state) {
  // Before PyTorch 0.4: data, grad, hooks, requires_grad, volatile.
  if (is_named(object, "torch.nn.parameter", "Parameter") && state.is(Kind::tuple)) {
    return make_parameter(state.find(0), is_true(state.find(3)));
  }
  saw_module_ = saw_module_ || (state.is(Kind::map) && state.find("_modules"));
  return numpy::Dialect::build(object, state);
}

std::optional<Tensor> Dialect::rebuild(const Object& function, const Node& arguments) {
  const std::string& name = function.name;
  if (function.module == "torch._tensor" || function.module == "torch.tensor") {
    return name.starts_with("_rebuild_from_type") ? rebuild_subclass(arguments) : std::nullopt;
  }
  if (function.module != "torch._utils") return std::nullopt;
  if (name == "_rebuild_tensor_v2" || name == "_rebuild_tensor") {
    return rebuild_dense(arguments, std::nullopt, arguments.find(6));
  }
  if (name == "_rebuild_tensor_v3") {
    return rebuild_dense(arguments, dtype_of(arguments[6]), arguments.find(7));
  }
  if (name == "_rebuild_parameter" || name == "_rebuild_parameter_with_state") {
    std::optional<Tensor> tensor = make_parameter(arguments.find(0), is_true(arguments.find(1)));
    if (tensor && arguments.find(3)) set_attribute(*tensor, "state", arguments[3]);
    return tensor;
  }
  if (name == "_rebuild_qtensor") return rebuild_quantized(arguments);
  if (name == "_rebuild_meta_tensor_no_storage") {
    return with_gradient_flag({dtype_of(arguments[0]), storage::shape_of(arguments[1])},
                              arguments.find(3));
  }
  if (name.starts_with("_rebuild_device_tensor_from_") || name == "_rebuild_xla_tensor") {
    return rebuild_device_tensor(arguments);
  }
  return std::nullopt;
}

// storage, offset, size, stride, requires_grad, ...
Tensor Dialect::rebuild_dense(const Node& arguments, std::optional<DType> dtype,
                              const Node* flags) {
  const Tensor& storage = storage_in(arguments);
  storage::Layout layout{.dtype = dtype.value_or(storage.dtype),
                         .offset = arguments[1].as_unsigned(),
                         .shape = storage::shape_of(arguments[2]),
                         .strides = storage::shape_of(arguments[3]),
                         // A typed storage has been swapped already.
                         .big_endian = big_endian_ && storage.dtype == DType::uint8,
                         .conjugate = flags && is_true(flags->find("conj")),
                         .negative = flags && is_true(flags->find("neg"))};
  if (info(layout.dtype).bits < 8) {
    fail(ErrorKind::mismatch, "a {} tensor is not quantized", name(layout.dtype));
  }
  SourcePtr source = views_.view(storage.source, layout);
  return with_gradient_flag({layout.dtype, std::move(layout.shape), std::move(source)},
                            arguments.find(4));
}

// storage, offset, size, stride, quantization, ...
std::optional<Tensor> Dialect::rebuild_quantized(const Node& arguments) {
  const Tensor& storage = storage_in(arguments);
  Tensor tensor{storage.dtype, storage::shape_of(arguments[2])};
  if (info(tensor.dtype).bits >= 8) {
    tensor = rebuild_dense(arguments, std::nullopt, nullptr);
  } else if (arguments[1] == 0 &&
             storage::shape_of(arguments[3]) == storage::row_major_strides(tensor.shape)) {
    tensor.source = views_.view(storage.source, {.shape = {tensor.byte_size()}, .strides = {1}});
  } else {
    return std::nullopt;
  }
  set_attribute(tensor, "quantization", quantization_of(arguments[4]));
  return tensor;
}

// function, class, the function's arguments, state
std::optional<Tensor> Dialect::rebuild_subclass(const Node& arguments) {
  if (!arguments[0].is(Kind::object) || arguments[0].object().module != "torch._utils") return {};
  std::optional<Tensor> tensor = rebuild(arguments[0].object(), arguments[2]);
  if (!tensor) return std::nullopt;
  if (!is_named(arguments[1], "torch", "Tensor")) set_attribute(*tensor, "class", arguments[1]);
  set_attribute(*tensor, "state", arguments[3]);
  return tensor;
}

}  // namespace ckpt::formats::torch
