#include <ckpt/live.h>
#include <ckpt/select.h>
#include <ckpt/walk.h>

#include "values.h"

namespace ckpt::python {
namespace {

Node view_of(const Node& node, std::uint64_t offset, const Shape& shape, const Shape& strides) {
  const Tensor& whole = node.tensor();
  const unsigned bits = info(whole.dtype).bits;
  if (bits < 8 || info(whole.dtype).type_class == DTypeClass::quantized) {
    throw Error(ErrorKind::unsupported, "a packed or quantized tensor can only be read whole");
  }
  Tensor part{whole.dtype, shape};
  if (const Node* kind = whole.attributes.find("numpy")) part.attributes = Map{{"numpy", *kind}};
  std::vector<Axis> axes;
  axes.reserve(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], strides.at(i)});
  if (whole.source) part.source = strided(whole.source, bits / 8, offset, axes);
  return part;
}

nb::dict tensors_by_path(const Node& root) {
  nb::dict found;
  for (const auto& [path, node] : tensors(root)) {
    found[nb::bytes(path.data(), path.size()).attr("decode")("utf-8", "surrogateescape")] = node;
  }
  return found;
}

Node selected(const Node& root, std::vector<std::string> include,
              std::vector<std::string> exclude) {
  const Selection selection{std::move(include), std::move(exclude)};
  return selection.empty() ? root : select(root, selection).node;
}

void check(const Node& node) {
  if (node.tensor().source) node.tensor().source->check();
}

}  // namespace

void bind_trees(nb::module_& module) {
  nb::class_<Node>(module, "Tree")
      .def_static("of", &encode, "value"_a.none(), "translator"_a, "path"_a = "")
      .def("read", &decode, "translator"_a, "threads"_a = 0)
      .def("outline", &decode_lazily)
      .def("tied", &tie_aliases)
      .def("select", &selected)
      .def("find", &find_path)
      .def("tensors", &tensors_by_path)
      .def_prop_ro("dtype", [](const Node& node) { return name(node.tensor().dtype); })
      .def_prop_ro("shape", [](const Node& node) { return node.tensor().shape; })
      .def_prop_ro("nbytes", [](const Node& node) { return node.tensor().byte_size(); })
      .def_prop_ro(
          "is_numpy",
          [](const Node& node) { return node.tensor().attributes.find("numpy") != nullptr; })
      .def("blank", [](const Node& like, nb::handle made) { return blank(like.tensor(), made); })
      .def("view", &view_of)
      .def("check", &check, WithoutGil());

  nb::set dtypes;
  for (const DTypeInfo& dtype : all_dtypes()) dtypes.add(nb::cast(dtype.name));
  module.attr("dtypes") = dtypes;
}

}  // namespace ckpt::python
