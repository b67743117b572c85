// Running without the GIL, and holding Python's objects meanwhile.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>
#include <vector>

namespace ckpt::python {

namespace nb = nanobind;

// Releases the GIL while it lives.
class Released {
 public:
  Released() : outer_(std::exchange(innermost_, this)) {}
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() { innermost_ = outer_; }

  // Taking the GIL can mean waiting for another thread's turn to end, so it is not taken for each
  // of many tensors: they wait until this thread has it back.
  static void let_go(nb::object object) {
    if (innermost_) {
      innermost_->unwanted_.push_back(std::move(object));
      return;
    }
    const nb::gil_scoped_acquire gil;
    object.reset();
  }

  // With the GIL: lets go of those that wait, before a long call takes more memory.
  static void catch_up() {
    if (innermost_) std::exchange(innermost_->unwanted_, {});
  }

 private:
  static inline thread_local Released* innermost_ = nullptr;

  Released* outer_;
  std::vector<nb::object> unwanted_;
  nb::gil_scoped_release released_;  // Last, so that the GIL is back before those go.
};

using WithoutGil = nb::call_guard<Released>;

// A Python object that any thread may let go of.
class Held {
 public:
  explicit Held(nb::object object) : object_(std::move(object)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { Released::let_go(std::move(object_)); }

  const nb::object& operator*() const { return object_; }
  const nb::object* operator->() const { return &object_; }

 private:
  nb::object object_;
};

}  // namespace ckpt::python
