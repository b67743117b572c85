// Python's own types have several spellings among the protocols. The tree has one for each.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::pickle {

inline bool is_named(const Object& object, std::string_view module, std::string_view name) {
  return object.name == name && object.module == module;
}
inline bool is_named(const Node& node, std::string_view module, std::string_view name) {
  return node.is(Kind::object) && is_named(node.object(), module, name);
}

Node make_reference(std::string module, std::string name);
Node make_call(std::string module, std::string name, std::vector<Node> arguments = {});

// A reference from a pickle of protocol 2 or less, which uses Python 2's names.
Node make_old_reference(std::string module, std::string name);

// The value of `function(*arguments)`, if the tree has a better form for it than the call.
std::optional<Node> call_builtin(const Object& function, const Node& arguments);

}  // namespace ckpt::formats::pickle
