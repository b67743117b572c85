#include "formats/numpy/pickled.h"

#include <algorithm>

#include "core/fail.h"
#include "formats/numpy/descr.h"
#include "formats/pickle/builtins.h"
#include "formats/storage/view.h"

namespace ckpt::formats::numpy {
namespace {

using pickle::Op;

constexpr std::string_view kMultiarray = "numpy._core.multiarray";
// The state of a dtype: version, byte order, subarray, names, fields, size, alignment, flags.
constexpr std::size_t kDTypeStateSize = 8;
// The state of an array: version, shape, dtype, whether it is in Fortran order, data.
constexpr std::size_t kArrayStateSize = 5;

// NumPy 2 renamed numpy.core.
bool is_core_function(const Object& function, std::string_view name) {
  return function.name == name && (function.module.starts_with("numpy._core.") ||
                                   function.module.starts_with("numpy.core."));
}

bool is_array(const Object& object, const Node& state) {
  const Node* type = object.arguments.find(0);
  return is_core_function(object, "_reconstruct") && type &&
         pickle::is_named(*type, "numpy", "ndarray") && state.is(Kind::tuple) &&
         state.items().size() == kArrayStateSize;
}

// In row-major order; nothing unless the dtype is a plain number.
std::optional<storage::Layout> layout_of(const Node& dtype, Shape shape) {
  if (!pickle::is_named(dtype, "numpy", "dtype")) return std::nullopt;
  const Node& state = dtype.object().state;
  if (!state.is(Kind::tuple) || state.items().size() != kDTypeStateSize ||
      !state[2].is(Kind::null) || !state[3].is(Kind::null)) {
    return std::nullopt;
  }
  const std::optional<DType> known = dtype_of_code(dtype.object().arguments[0].as_text());
  if (!known) return std::nullopt;
  Shape strides = storage::row_major_strides(shape);
  return storage::Layout{.dtype = *known,
                         .shape = std::move(shape),
                         .strides = std::move(strides),
                         .big_endian = state[1].as_text() == ">"};
}

std::optional<Node> make_value(const storage::Layout& layout, const Node& data, const char* kind) {
  const SourcePtr bytes = pickle::bytes_in(data);
  if (!bytes) return std::nullopt;
  Tensor tensor{layout.dtype, layout.shape, nullptr, Map{{"numpy", kind}}};
  if (tensor.byte_size() != bytes->size()) {
    fail(ErrorKind::corrupt, "a NumPy array needs {} bytes, but has {}", tensor.byte_size(),
         bytes->size());
  }
  tensor.source = storage::view(bytes, layout);
  return tensor;
}

// Protocol 5's form: data, dtype, shape, order and, with order "K", a transposition.
std::optional<Node> from_buffer(const Node& arguments) {
  std::optional<storage::Layout> layout = layout_of(arguments[1], storage::shape_of(arguments[2]));
  if (!layout) return std::nullopt;
  if (arguments[3].as_text() == "F") layout->strides = storage::column_major_strides(layout->shape);
  if (const Node* order = arguments.find(4); order && order->has_items()) {
    const storage::Layout stored = *layout;
    const Shape axes = storage::shape_of(*order);
    if (axes.size() != stored.shape.size()) return std::nullopt;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] >= axes.size()) return std::nullopt;
      layout->shape[i] = stored.shape[axes[i]];
      layout->strides[i] = stored.strides[axes[i]];
    }
  }
  return make_value(*layout, arguments[0], "array");
}

void save_dtype(pickle::Pickler& pickler, DType dtype) {
  pickler.begin_call("numpy", "dtype")
      .text(*code_of(dtype))
      .boolean(false)
      .boolean(true)
      .end_call();
  pickler.op(Op::mark).integer(3).text(std::string(1, byte_order_of(dtype)));
  pickler.op(Op::none).op(Op::none).op(Op::none).integer(-1).integer(-1).integer(0);
  pickler.op(Op::tuple).op(Op::build);
}

}  // namespace

std::optional<Node> Dialect::call(const Object& function, const Node& arguments) {
  if (is_core_function(function, "_frombuffer")) return from_buffer(arguments);
  if (!is_core_function(function, "scalar") || !arguments.find(1)) return std::nullopt;
  const std::optional<storage::Layout> layout = layout_of(arguments[0], {});
  return layout ? make_value(*layout, arguments[1], "scalar") : std::nullopt;
}

std::optional<Node> Dialect::build(const Object& object, const Node& state) {
  if (!is_array(object, state)) return std::nullopt;
  std::optional<storage::Layout> layout = layout_of(state[2], storage::shape_of(state[1]));
  if (!layout) return std::nullopt;
  if (state[3] == true || state[3] == 1) {
    layout->strides = storage::column_major_strides(layout->shape);
  }
  return make_value(*layout, state[4], "array");
}

std::optional<Shape> shape_of_pickled_array(const Node& node) {
  if (!node.is(Kind::object) || !is_array(node.object(), node.object().state)) return std::nullopt;
  return storage::shape_of(node.object().state[1]);
}

bool is_numpy_value(const Tensor& tensor) {
  return tensor.source && tensor.attributes.find("numpy") && code_of(tensor.dtype);
}

void save_value(pickle::Pickler& pickler, const Tensor& tensor) {
  if (tensor.shape.empty() && tensor.attributes["numpy"] == "scalar") {
    save_dtype(pickler.begin_call(kMultiarray, "scalar"), tensor.dtype);
    pickler.bytes(tensor.source).end_call();
    return;
  }
  pickler.begin_call(kMultiarray, "_reconstruct").global("numpy", "ndarray").counts({0});
  pickler.save(Node::bytes("b")).end_call();
  save_dtype(pickler.op(Op::mark).integer(1).counts(tensor.shape), tensor.dtype);
  pickler.boolean(false).bytes(tensor.source).op(Op::tuple).op(Op::build);
}

}  // namespace ckpt::formats::numpy
