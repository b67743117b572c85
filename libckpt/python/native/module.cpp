#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>

#include <chrono>

#include "binding.h"

namespace ckpt::python {
namespace {

// Taking the GIL can mean waiting for another thread's turn to end.
constexpr std::chrono::milliseconds kSignalInterval(50);

void raise_in_python(const Error& error, nb::handle corrupt_error) {
  if (error.kind() == ErrorKind::corrupt) {
    PyErr_SetString(corrupt_error.ptr(), error.what());
  } else if (error.system_code() != 0) {
    // OSError picks its subclass by the code.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.system_code(), error.what()).ptr());
  } else if (error.kind() == ErrorKind::io) {
    PyErr_SetString(PyExc_OSError, error.what());
  } else {
    const bool absent = error.kind() == ErrorKind::not_found;
    PyErr_SetString(absent ? PyExc_KeyError : PyExc_ValueError, error.what());
  }
}

void bind_errors(nb::module_& module) {
  PyObject* corrupt_error = PyErr_NewExceptionWithDoc("libckpt.CorruptError",
                                                      "The stored bytes are damaged or cut short.",
                                                      PyExc_ValueError, nullptr);
  module.attr("CorruptError") = nb::handle(corrupt_error);
  const auto translate = [](const std::exception_ptr& thrown, void* type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error, static_cast<PyObject*>(type));
    }
  };
  nb::register_exception_translator(translate, corrupt_error);
}

}  // namespace

Work interruptible(unsigned threads) {
  using Clock = std::chrono::steady_clock;
  auto check = [last = Clock::now()](std::uint64_t, std::uint64_t) mutable {
    if (Clock::now() - last < kSignalInterval) return;
    last = Clock::now();
    const nb::gil_scoped_acquire gil;
    if (PyOS_InterruptOccurred() == 0) return;
    // Asking has cleared it.
    PyErr_SetInterrupt();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return {.threads = threads, .progress = check};
}

}  // namespace ckpt::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace ckpt::python;
  // A program may well end with a checkpoint open.
  nb::set_leak_warnings(false);
  module.attr("version") = ckpt::version();
  module.def("escape_key", &ckpt::escape_key);
  bind_errors(module);
  bind_trees(module);
  bind_files(module);
  bind_restoring(module);
  bind_runs(module);
}
