// Reads a pickle as a tree. Nothing is imported or run: a call becomes an Object that describes it.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::pickle {

// What some library's values mean. No method may change the nodes that it is given.
class Dialect {
 public:
  Dialect() = default;
  Dialect(const Dialect&) = delete;
  Dialect& operator=(const Dialect&) = delete;
  virtual ~Dialect() = default;

  // The value that is stored outside the pickle under `id`.
  virtual Node persistent(const Node& id);
  // The value of `function(*arguments)`, or nothing to keep the call.
  virtual std::optional<Node> call(const Object& function, const Node& arguments) = 0;
  // What `object` is once it has `state`, or nothing to keep it an object.
  virtual std::optional<Node> build(const Object& object, const Node& state) = 0;
};

// Reads the pickle at `position`, and moves that past it.
Node load(const SourcePtr& source, std::uint64_t& position, Dialect& dialect);

// Whether all of `source` has the form of one pickle.
bool is_whole_pickle(const Source& source);

// For dialects: the contents of bytes, a bytearray or a Python 2 string, or else null. Long ones
// are still in the file, and stay there if the dialect makes a tensor of them.
SourcePtr bytes_in(const Node& node);

}  // namespace ckpt::formats::pickle
