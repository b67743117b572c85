#include "memory.h"

#include <nanobind/ndarray.h>

namespace ckpt::python {
namespace {

class DeviceTensor final : public PythonTensor {
 public:
  DeviceTensor(nb::handle remote, nb::handle value, Role role)
      : PythonTensor(place_of(remote), {}, nb::borrow(value), role), remote_(nb::borrow(remote)) {}

 private:
  static Place place_of(nb::handle remote) {
    Place place{PyLong_AsVoidPtr(remote.attr("address").ptr()),
                nb::cast<std::size_t>(remote.attr("element_size"))};
    for (const nb::handle axis : remote.attr("axes")) {
      place.axes.push_back({nb::cast<std::uint64_t>(axis[0]), nb::cast<std::uint64_t>(axis[1])});
    }
    place.device = nb::cast<std::string>(remote.attr("device"));
    return place;
  }

  void download(const Block& block, MutableBytes out) const override { copy(block, out, false); }
  void upload(const Block& block, Bytes bytes) const override { copy(block, bytes, true); }

  void copy(const Block& block, Bytes host, bool to_device) const {
    const nb::gil_scoped_acquire gil;
    nb::list sizes, strides;
    for (const Axis& axis : block.axes) {
      sizes.append(axis.size);
      strides.append(axis.stride);
    }
    // PyTorch has no read-only tensors.
    char* start = const_cast<char*>(reinterpret_cast<const char*>(host.data()));
    const nb::object view = nb::steal(PyMemoryView_FromMemory(start, host.size(), PyBUF_WRITE));
    remote_->attr("copy")(block.offset, sizes, strides, view, to_device);
  }

  Held remote_;
};

}  // namespace

std::shared_ptr<const PythonTensor> expose(nb::handle value, nb::handle elements,
                                           PythonTensor::Role role) {
  if (nb::isinstance<nb::tuple>(elements)) {
    return std::make_shared<DeviceTensor>(elements, value, role);
  }
  using Array = nb::ndarray<nb::ro, nb::device::cpu>;
  const Array* array = new Array(nb::cast<Array>(elements, false));
  auto owner = std::make_shared<const Held>(
      nb::capsule(array, [](void* held) noexcept { delete static_cast<Array*>(held); }));
  Live::Place place{const_cast<void*>(array->data()), array->itemsize()};
  for (std::size_t i = 0; i < array->ndim(); ++i) {
    const std::uint64_t stride = array->stride(i);
    place.axes.push_back({array->shape(i), stride});
  }
  if (array->size() == 0) place.axes = {{0, 1}};
  return std::make_shared<PythonTensor>(std::move(place), std::move(owner), nb::borrow(value),
                                        role);
}

}  // namespace ckpt::python
