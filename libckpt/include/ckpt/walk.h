// Paths and traversal. A path is keys joined by '/', as in "optimizer/state/0/exp_avg"; the root's
// is empty. Within a key, '~' is written "~0" and '/' "~1". A text key that would read like another
// key of its map is put in double quotes. An object's attributes are its keys, and the other parts
// of objects, maps and tensors have names such as "~arguments", "~type" and "~attributes".
#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace CKPT_PUBLIC ckpt {

struct Child {
  std::string name;  // One step of a path.
  Node node;
  // Says how a map or tensor is made ("~type", "~attributes", "~key0") and is not its content.
  bool is_detail = false;
};

// Every node directly beneath `node`, in order.
std::vector<Child> children(const Node& node);

std::string escape_key(std::string_view key);
std::string join_path(std::string_view parent, std::string_view name);

// Visits `root` and all beneath it, parents first, and a shared node under each of its paths.
// Return false to skip what is beneath a node.
void walk(const Node& root,
          const std::function<bool(const std::string& path, const Node& node)>& visit);

struct NamedTensor {
  std::string path;
  Node node;

  const Tensor& tensor() const { return node.tensor(); }
};

// Every tensor, in the order of walk(); a tied one under each of its paths.
std::vector<NamedTensor> tensors(const Node& root);

// Names every child on the way: for many look-ups, use walk() or Node::find().
std::optional<Node> find_path(const Node& root, std::string_view path);

// A tree with the same form, sharing and cycles, in which each tensor node is replaced by
// `replace(node)`, called once for each. `root` is unchanged.
Node replace_tensors(const Node& root, const std::function<Node(const Node& tensor)>& replace);

}  // namespace CKPT_PUBLIC ckpt
