// The elements of Python's tensors and arrays, where they lie.
#pragma once

#include <ckpt/live.h>

#include "binding.h"

namespace ckpt::python {

// The source of a tensor that Python owns.
class PythonTensor : public Live {
 public:
  enum class Role : std::uint8_t {
    original,  // A value of the program's.
    blank,     // Made to receive a stored tensor, whose attributes it does not have yet.
  };

  PythonTensor(Place place, std::shared_ptr<const void> owner, nb::object value, Role role)
      : Live(std::move(place), std::move(owner)), value_(std::move(value)), role_(role) {}

  const nb::object& value() const { return *value_; }
  Role role() const { return role_; }

 private:
  Held value_;
  Role role_;
};

// `elements` is a DLPack capsule, a buffer or a libckpt._layout.Remote.
std::shared_ptr<const PythonTensor> expose(nb::handle value, nb::handle elements,
                                           PythonTensor::Role role);

}  // namespace ckpt::python
