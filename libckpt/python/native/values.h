// Between Python's values and trees. Built-in containers and scalars are converted here; for the
// rest, `translator` is a libckpt._values.Translator.
#pragma once

#include "binding.h"

namespace ckpt::python {

// Just past the library's own limit, and well within the stack.
inline constexpr std::size_t kDeepest = 2048;

// The keys that lead to the value at hand, for errors.
class Trail {
 public:
  explicit Trail(std::string root) : root_(std::move(root)) {}

  // If `action` throws, the key stays.
  template <class Action>
  auto beneath(const Node& key, const Action& action) {
    keys_.push_back(key);
    auto result = action();
    keys_.pop_back();
    return result;
  }

  // Raises the TypeError or ValueError that is being handled again, with the path in front.
  [[noreturn]] void rethrow(nb::python_error& error) const;

 private:
  std::string root_;
  std::vector<Node> keys_;
};

// The tensors of the result are live where they can be, and not yet tied.
Node encode(nb::handle value, nb::handle translator, const std::string& path);

// Live tensors are themselves again, and stored ones are read into new ones.
nb::object decode(const Node& root, nb::handle translator, unsigned threads);
// Reads nothing: each tensor becomes what the translator's `lazy` makes of it.
nb::object decode_lazily(const Node& root, nb::handle translator);

// A new live tensor like `like`; `made` is the pair that the translator's `empty` returns.
Node blank(const Tensor& like, nb::handle made);

}  // namespace ckpt::python
