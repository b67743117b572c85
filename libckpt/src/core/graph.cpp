#include "core/graph.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "core/fail.h"
#include "core/limits.h"

namespace ckpt {
namespace {

// What walking a node would cost.
struct Extent {
  std::uint64_t paths = 1;
  std::uint64_t path_bytes = 0;
  std::size_t height = 0;
};

std::uint64_t text_size(const Node& node) {
  if (node.is(Kind::text)) return node.as_text().size();
  return node.is(Kind::bytes) || node.is(Kind::big_integer) ? node.as_bytes().size() : 0;
}

class Sealer {
 public:
  bool reached(const Node& node) const { return seen_.contains(node.identity()); }

  // Only a graph that may be changed may have cycles.
  template <class NodeType>
  Extent visit(NodeType& node, std::size_t depth) {
    ++edges_;
    if (node.is_scalar() || node.is(Kind::cycle)) return {.path_bytes = text_size(node)};
    if (node.is(Kind::tensor) && node.tensor().attributes.is(Kind::null)) return {};
    require_depth(depth);
    const auto [entry, is_new] = seen_.try_emplace(node.identity());
    std::optional<Extent>& known = entry->second;
    if (is_new) {
      known = measure(node, depth);
    } else if (!known) {
      if constexpr (std::is_const_v<NodeType>) {
        fail(ErrorKind::mismatch, "a node contains itself; refer back to it with Node::cycle");
      } else {
        node = Node::cycle(node);
        return {};
      }
    }
    require_depth(depth + known->height);
    return *known;
  }

 private:
  template <class NodeType>
  Extent measure(NodeType& node, std::size_t depth) {
    Extent extent;
    std::uint64_t key_size = 0;
    for_each_edge(node, [&](NodeType& edge) {
      const Extent below = visit(edge, depth + 1);
      extent.paths += below.paths;
      extent.path_bytes += below.path_bytes + below.paths * (key_size + 1);
      extent.height = std::max(extent.height, below.height + 1);
      // In a map, the edge before a value is its key.
      key_size = node.is(Kind::map) ? text_size(edge) : 0;
      if (extent.paths > edges_ + limits::kRepeatedPaths) {
        fail(ErrorKind::limit, "its shared references multiply to more than {} paths",
             limits::kRepeatedPaths);
      }
      if (extent.path_bytes > limits::kPathBytes) {
        fail(ErrorKind::limit, "its paths and text add up to more than {} bytes",
             limits::kPathBytes);
      }
    });
    return extent;
  }

  std::pmr::monotonic_buffer_resource arena_;
  // No extent yet means that the visit is still inside that node.
  std::pmr::unordered_map<const void*, std::optional<Extent>> seen_{&arena_};
  std::uint64_t edges_ = 0;
};

void take_apart(Node& node) {
  for_each_edge(node, [](Node& edge) { edge = Node(); });
}

}  // namespace

void require_depth(std::size_t depth) {
  if (depth > limits::kDepth) {
    fail(ErrorKind::limit, "the tree is nested more than {} levels deep", limits::kDepth);
  }
}

void require_within_limits(const Node& root) { Sealer().visit(root, 0); }

Graph::~Graph() {
  for (Node& node : nodes_) take_apart(node);
}

Node Graph::add(Node node) {
  if (nodes_.size() >= limits::kNodes) {
    fail(ErrorKind::limit, "the tree has more than {} nodes", limits::kNodes);
  }
  return nodes_.emplace_back(std::move(node));
}

Node Graph::seal(Node root) {
  Sealer sealer;
  sealer.visit(root, 0);
  std::erase_if(nodes_, [&](const Node& node) { return sealer.reached(node); });
  return root;
}

}  // namespace ckpt
