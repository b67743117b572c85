#include <ckpt/walk.h>

#include <unordered_map>

#include "memory.h"
#include "values.h"

namespace ckpt::python {
namespace {

std::string string_of(nb::handle bytes) {
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

Node encode_text(nb::handle text) {
  if (PyUnicode_IS_ASCII(text.ptr())) return nb::cast<std::string>(text);
  // As pickle does, so that file names that are not UTF-8 come back.
  return string_of(text.attr("encode")("utf-8", "surrogatepass"));
}

Node encode_integer(nb::handle integer) {
  if (std::int64_t small = 0; nb::try_cast(integer, small)) return small;
  const std::size_t size = nb::cast<std::size_t>(integer.attr("bit_length")()) / 8 + 1;
  return Node::big_integer(string_of(integer.attr("to_bytes")(size, "little", "signed"_a = true)));
}

class Encoder {
 public:
  Encoder(nb::handle translator, Trail& trail)
      : describe_(translator.attr("describe")), trail_(trail) {}

  Node encode(nb::handle value) {
    PyObject* object = value.ptr();
    if (value.is_none()) return {};
    if (PyBool_Check(object)) return object == Py_True;
    if (PyUnicode_CheckExact(object)) return encode_text(value);
    if (PyLong_CheckExact(object)) return encode_integer(value);
    if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
    if (PyBytes_CheckExact(object)) return Node::bytes(string_of(value));

    const auto [entry, is_new] = seen_.try_emplace(object, Seen{nb::borrow(value)});
    Seen& seen = entry->second;
    if (!is_new) return seen.finished ? seen.node : Node::cycle(seen.node);
    if (++depth_ > kDeepest) throw Error(ErrorKind::limit, "the value is nested too deeply");
    fill(seen.node, value);
    --depth_;
    seen.finished = true;
    return seen.node;
  }

 private:
  struct Seen {
    nb::object value;  // Keeps its address from being used again.
    Node node{};
    bool finished = false;
  };

  // `node` gets its identity before its contents, which may refer back to it.
  void fill(Node& node, nb::handle value) {
    PyObject* object = value.ptr();
    if (PyDict_CheckExact(object)) {
      node = Map();
      add_entries(node.map(), nb::steal(PyDict_Items(object)));
    } else if (PyList_CheckExact(object)) {
      add_items((node = Node::list()).items(), value);
    } else if (PyTuple_CheckExact(object)) {
      add_items((node = Node::tuple()).items(), value);
    } else if (Py_IS_TYPE(object, &PySet_Type)) {
      add_items((node = Node::set()).items(), value);
    } else if (const nb::object description = describe_(value); nb::isinstance<Node>(description)) {
      node = nb::cast<Node>(description);
    } else if (nb::isinstance<nb::tuple>(description)) {
      fill_tensor(node, value, description);
    } else if (const nb::object entries = description.attr("entries"); entries.is_none()) {
      fill_object((node = Object()).object(), description);
    } else {
      node = Map();
      fill_object((node.map().type = Object()).object(), description);
      add_entries(node.map(), entries);
    }
  }

  void add_items(std::vector<Node>& items, nb::handle values) {
    for (const nb::handle value : values) {
      items.push_back(trail_.beneath(items.size(), [&] { return encode(value); }));
    }
  }

  void add_entries(Map& map, nb::handle pairs) {
    for (const nb::handle pair : pairs) {
      const Node key = encode(pair[0]);
      map.set(key, trail_.beneath(key, [&] { return encode(pair[1]); }));
    }
  }

  void fill_object(Object& object, nb::handle inert) {
    const nb::object arguments = inert.attr("arguments");
    if (!arguments.is_none()) {
      object.form = nb::cast<bool>(inert.attr("new")) ? Object::Form::instance : Object::Form::call;
    }
    object.module = encode_text(inert.attr("module")).as_text();
    object.name = encode_text(inert.attr("name")).as_text();
    object.callable = encode(inert.attr("callable"));
    object.arguments = encode(arguments);
    object.keywords = encode(inert.attr("keywords"));
    object.state = encode(inert.attr("state"));
    add_items(object.items, inert.attr("items"));
  }

  // `dense` is a libckpt._layout.Dense.
  void fill_tensor(Node& node, nb::handle value, nb::handle dense) {
    // By position, which is several times faster than by name.
    const nb::tuple fields = nb::borrow<nb::tuple>(dense);
    const nb::handle dtype = fields[0], shape = fields[1], elements = fields[2],
                     attributes = fields[3], is_copy = fields[4];
    Tensor tensor{*dtype_named(nb::cast<std::string_view>(dtype)), nb::cast<Shape>(shape)};
    if (!elements.is_none()) {
      const auto live = expose(value, elements, PythonTensor::Role::original);
      tensor.source = nb::cast<bool>(is_copy) ? borrow({live->memory(), live->size()}, live) : live;
    }
    node = std::move(tensor);
    node.tensor().attributes = encode(attributes);
  }

  nb::object describe_;
  Trail& trail_;
  std::unordered_map<PyObject*, Seen> seen_;
  std::size_t depth_ = 0;
};

}  // namespace

void Trail::rethrow(nb::python_error& error) const {
  std::string path = root_;
  for (const Node& key : keys_) {
    path = join_path(path, escape_key(key.is(Kind::text) ? key.as_text() : repr(key)));
  }
  for (PyObject* type : {PyExc_TypeError, PyExc_ValueError}) {
    if (path.empty() || !error.matches(type)) continue;
    PyErr_Format(type, "%s: %S", printable(path).c_str(), error.value().ptr());
    throw nb::python_error();
  }
  throw;
}

Node encode(nb::handle value, nb::handle translator, const std::string& path) {
  Trail trail(path);
  try {
    return Encoder(translator, trail).encode(value);
  } catch (nb::python_error& error) {
    trail.rethrow(error);
  }
}

}  // namespace ckpt::python
