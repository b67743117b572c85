// Turning the graphs that files describe into trees that are safe to walk.
#pragma once

#include <ckpt/tree.h>

#include <type_traits>
#include <vector>

namespace ckpt {

// Calls `visit` on every node that `node` holds, null fields and keys included. `NodeType` is Node
// or const Node.
template <class NodeType, class Visit>
void for_each_edge(NodeType& node, const Visit& visit) {
  if (node.has_items()) {
    for (auto& item : node.items()) visit(item);
  } else if (node.is(Kind::map)) {
    visit(node.map().type);
    for (auto& entry : node.map()) {
      visit(entry.key);
      visit(entry.value);
    }
  } else if (node.is(Kind::object)) {
    auto& object = node.object();
    for (auto* field : {&object.callable, &object.arguments, &object.keywords, &object.state}) {
      visit(*field);
    }
    for (auto& item : object.items) visit(item);
  } else if (node.is(Kind::tensor)) {
    visit(node.tensor().attributes);
  }
}

// Throws `limit` if `depth` is past the limit on nesting.
void require_depth(std::size_t depth);

// Throws what Graph::seal() would, so that nothing is written that could not be read.
void require_within_limits(const Node& root);

// Holds the containers of a graph while a parser links them in any way, cycles included. Whatever
// seal() does not return is taken apart, so that bad input neither leaks nor overflows the stack.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Pass every list, tuple, set, map, object and tensor that the parser makes through this.
  Node add(Node node);

  // Replaces each reference to an enclosing node by Kind::cycle, and checks the limits on depth and
  // on what shared nodes multiply to.
  Node seal(Node root);

 private:
  std::vector<Node> nodes_;
};

}  // namespace ckpt
