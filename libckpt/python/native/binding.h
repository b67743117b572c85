// What the files of the extension module share.
#pragma once

#include <ckpt/checkpoint.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <stdexcept>
#include <utility>

#include "gil.h"

namespace ckpt::python {

using namespace nb::literals;

using Path = std::filesystem::path;

void bind_trees(nb::module_& module);
void bind_files(nb::module_& module);
void bind_restoring(nb::module_& module);
void bind_runs(nb::module_& module);

// Throws for any other name.
Format writable_format(const std::string& wanted);

// Work that Ctrl-C cancels. The handlers of other signals wait until it is done.
Work interruptible(unsigned threads);

// Lends a `T` to one caller at a time, without the GIL.
template <class T>
class Exclusive {
 public:
  template <class... Arguments>
  explicit Exclusive(Arguments&&... arguments) {
    const Released released;
    value_.emplace(std::forward<Arguments>(arguments)...);
  }

  template <class Action>
  auto use(const Action& action) {
    if (!value_) throw nb::value_error("it is closed");
    if (in_use_) throw std::runtime_error("another thread, or an interrupted call, is using it");
    in_use_ = true;
    const std::unique_ptr<bool, decltype([](bool* flag) { *flag = false; })> lent(&in_use_);
    const Released released;
    return action(*value_);
  }

  void destroy() {
    if (!value_) return;
    use([](T& value) { const T last = std::move(value); });
    value_.reset();
  }

 private:
  std::optional<T> value_;
  bool in_use_ = false;
};

}  // namespace ckpt::python
