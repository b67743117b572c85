// Choosing parts of a tree. A pattern is a path (see walk.h) or a glob over paths, and covers all
// beneath what it matches. In a glob, `*` is any text, '/' included, `?` is one character, and
// `[0-3]` one of a set.
#pragma once

#include <ckpt/tree.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CKPT_PUBLIC ckpt {

struct Selection {
  std::vector<std::string> include{};  // None means everything.
  std::vector<std::string> exclude{};

  bool empty() const { return include.empty() && exclude.empty(); }
  bool contains(std::string_view path) const;
};

// Throws `not_found`, with a suggestion, for a pattern that matches nothing in any of `roots`.
void require_matches(const Selection& selection, std::span<const Node> roots);

// The selected nodes under the paths that they have in `root`, or an empty map. So that paths stay,
// a list with gaps becomes a map from indices. A cycle that leads out of the selection becomes
// null.
Node prune(const Node& root, const Selection& selection);

struct Subtree {
  std::string path;  // Where `node` was.
  Node node;
};

// require_matches(), then prune(). If the patterns name just one subtree, it becomes the root; so
// does a single tensor or scalar that is named by its path and not by a glob.
Subtree select(const Node& root, const Selection& selection);

}  // namespace CKPT_PUBLIC ckpt
