// Questions about nodes of any kind.
#pragma once

#include "core/graph.h"

namespace ckpt::examine {

// A map's value or an object's attribute, or null.
inline const Node* field(const Node& node, const Node& key) {
  const Node& holder = node.is(Kind::object) ? node.object().state : node;
  return holder.is(Kind::map) ? holder.find(key) : nullptr;
}

inline bool is_container(const Node& node) {
  return node.has_items() || node.is(Kind::map) || node.is(Kind::object);
}

inline bool is_array(const Node& node) {
  return node.is(Kind::tensor) && !node.tensor().shape.empty();
}

template <class Test>
bool any_edge(const Node& node, const Test& test) {
  bool found = false;
  for_each_edge(node, [&](const Node& edge) { found = found || test(edge); });
  return found;
}

inline bool holds_tensors(const Node& node) {
  return node.is(Kind::tensor) || any_edge(node, holds_tensors);
}

}  // namespace ckpt::examine
