#include <ckpt/configs.h>

#include <unordered_map>
#include <unordered_set>

#include "core/graph.h"
#include "ops/examine/nodes.h"

namespace ckpt {
namespace {

const Node* content_of(const Node& node) {
  if (!node.is(Kind::object) || !node.object().module.starts_with("omegaconf.")) return nullptr;
  const Node* content = examine::field(node, "_content");
  return content ? content : examine::field(node, "_val");
}

class Unwrapper {
 public:
  void unwrap(Node& node, std::size_t depth) {
    if (node.is_scalar() || node.is(Kind::tensor)) return;
    require_depth(depth);
    // Each part of a config refers to its parent. So if a part was saved before the whole, the
    // whole has a cycle in its place.
    const Node original = node.is(Kind::cycle) ? node.target() : node;
    const Node* content = content_of(original);
    if (!content) {
      if (node.is(Kind::cycle) || !visited_.insert(node.identity()).second) return;
      for_each_edge(node, [&](Node& edge) { unwrap(edge, depth + 1); });
      return;
    }
    const auto [entry, is_new] = configs_.try_emplace(original.identity(), Config{original});
    Config& config = entry->second;
    if (is_new) {
      Node plain = *content;
      unwrap(plain, depth + 1);
      config.plain = std::move(plain);
    }
    if (config.plain) node = *config.plain;
  }

  bool found_any() const { return !configs_.empty(); }

 private:
  struct Config {
    Node original;  // Keeps the targets of cycles alive.
    std::optional<Node> plain{};
  };

  std::unordered_map<const void*, Config> configs_;
  std::unordered_set<const void*> visited_;
};

}  // namespace

void unwrap_configs(Node& root) {
  Unwrapper unwrapper;
  unwrapper.unwrap(root, 0);
  if (unwrapper.found_any()) require_within_limits(root);
}

}  // namespace ckpt
