#include <ckpt/select.h>
#include <ckpt/spelling.h>
#include <ckpt/walk.h>
#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.h"
#include "core/graph.h"

namespace ckpt {
namespace {

using Patterns = std::span<const std::string>;

std::string_view trimmed(std::string_view pattern) {
  if (pattern.starts_with('/')) pattern.remove_prefix(1);
  if (pattern.ends_with('/')) pattern.remove_suffix(1);
  return pattern;
}

// A path matches itself even if it holds a glob's special characters.
bool matches(std::string_view pattern, const std::string& path) {
  pattern = trimmed(pattern);
  if (pattern == path) return true;
  return !path.empty() && pattern.find_first_of("*?[") != pattern.npos &&
         ::fnmatch(std::string(pattern).c_str(), path.c_str(), FNM_NOESCAPE) == 0;
}

bool matches_any(Patterns patterns, const std::string& path) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, path); });
}

bool covers(Patterns patterns, std::string_view path) {
  if (patterns.empty()) return false;
  for (std::string above(path);;
       above.resize(above.find('/') == above.npos ? 0 : above.rfind('/'))) {
    if (matches_any(patterns, above)) return true;
    if (above.empty()) return false;
  }
}

// The outermost nodes that match, up to `most` of them.
std::vector<std::string> matching_paths(const Node& root, Patterns patterns, std::size_t most) {
  std::vector<std::string> found;
  walk(root, [&](const std::string& path, const Node& node) {
    if (found.size() == most) return false;
    if (!matches_any(patterns, path)) return !node.is(Kind::tensor);
    found.push_back(path);
    return false;
  });
  return found;
}

// A pattern that the user may have meant, or nothing.
std::string suggestion(std::string_view pattern, std::span<const Node> roots) {
  const std::string as_key = '/' + std::string(pattern), as_prefix = std::string(pattern) + '.';
  std::string best;
  std::size_t best_distance = std::min<std::size_t>(pattern.size() / 3 + 2, 5);
  for (const Node& root : roots) {
    walk(root, [&](const std::string& path, const Node&) {
      if (best_distance == 0) return false;
      if (path.starts_with(as_prefix) || path.ends_with(as_key)) {
        best = path.ends_with(as_key) ? path : as_prefix + '*';
        best_distance = 0;
      } else if (std::max(path.size(), pattern.size()) - std::min(path.size(), pattern.size()) <
                 best_distance) {
        const std::size_t distance = edit_distance(pattern, path);
        if (distance < best_distance) best = path;
        best_distance = std::min(best_distance, distance);
      }
      return true;
    });
  }
  return best;
}

std::string top_level_names(const Node& root) {
  constexpr std::size_t kShown = 8;
  std::string names;
  std::size_t count = 0;
  for (const Child& child : children(root)) {
    if (child.is_detail) continue;
    if (++count > kShown) return names + ", ...";
    names += (count > 1 ? ", " : "") + child.name;
  }
  return count > 0 ? names : "nothing";
}

class Pruner {
 public:
  explicit Pruner(const Selection& selection) : selection_(selection) {}

  // What is left of the subtree at `path`.
  Node prune(const Node& subtree, const std::string& path) {
    // Containers are copied first, so that their cycles can be mended in place.
    const Node copy = replace_tensors(subtree, [](const Node& tensor) { return tensor; });
    Node left = keep(copy, path, selection_.contains(path)).value_or(Map());
    mend_cycles(left);
    return left;
  }

 private:
  using Kept = std::vector<std::optional<Node>>;

  std::optional<Node> keep(const Node& node, const std::string& path, bool included) {
    if (matches_any(selection_.exclude, path)) return std::nullopt;
    included = included || matches_any(selection_.include, path);
    if (included && selection_.exclude.empty()) return node;

    std::vector<Child> all = node.is(Kind::tensor) ? std::vector<Child>() : children(node);
    std::erase_if(all, [](const Child& child) { return child.is_detail; });
    Kept kept;
    bool changed = false;
    for (const Child& child : all) {
      kept.push_back(keep(child.node, join_path(path, child.name), included));
      changed = changed || kept.back() != child.node;
    }
    const auto is_kept = [](const auto& child) { return child.has_value(); };
    if (!included && std::ranges::none_of(kept, is_kept)) return std::nullopt;
    if (!changed) return node;
    return rebuilt_[node.identity()] = rebuild(node, all, kept);
  }

  static Map kept_entries(const Map& map, const Kept& kept) {
    Map left;
    left.type = map.type;
    auto value = kept.begin();
    for (const Map::Entry& entry : map) {
      if (*value) left.set(entry.key, **value);
      ++value;
    }
    return left;
  }

  static Node rebuild(const Node& node, const std::vector<Child>& all, const Kept& kept) {
    if (node.is(Kind::map)) return kept_entries(node.map(), kept);
    Map left;
    std::size_t next = 0, indexed = node.has_items() ? all.size() : node.object().items.size();
    if (node.is(Kind::object) && indexed == 0 && node.object().state.is(Kind::map)) {
      left = kept_entries(node.object().state.map(), kept);
      next = node.object().state.map().size();
      const auto is_whole = [](const Child& child, const auto& now) { return now == child.node; };
      if (std::equal(all.begin() + next, all.end(), kept.begin() + next, is_whole)) {
        Object object = node.object();
        object.state = std::move(left);
        return object;
      }
    }
    std::vector<Node> items;
    for (; next < all.size(); ++next) {
      if (!kept[next]) continue;
      left.set(next < indexed ? Node(next) : Node(all[next].name), *kept[next]);
      if (items.size() == next || node.is(Kind::set)) items.push_back(*kept[next]);
    }
    if (node.is(Kind::object) || items.size() < left.size()) return left;
    if (node.is(Kind::set)) return Node::set(std::move(items));
    return node.is(Kind::list) ? Node::list(std::move(items)) : Node::tuple(std::move(items));
  }

  // A cycle to a node that was left behind would bring that node back, whole.
  void mend_cycles(Node& node) {
    if (node.is(Kind::cycle)) {
      Node target = node.target();
      if (const auto found = rebuilt_.find(target.identity()); found != rebuilt_.end()) {
        target = found->second;
      }
      node = reached_.contains(target.identity()) ? Node::cycle(target) : Node();
    } else if (!node.is_scalar() && !node.is(Kind::tensor) &&
               reached_.insert(node.identity()).second) {
      for_each_edge(node, [&](Node& edge) { mend_cycles(edge); });
    }
  }

  const Selection& selection_;
  std::unordered_map<const void*, Node> rebuilt_;
  std::unordered_set<const void*> reached_;
};

}  // namespace

bool Selection::contains(std::string_view path) const {
  return (include.empty() || covers(include, path)) && !covers(exclude, path);
}

void require_matches(const Selection& selection, std::span<const Node> roots) {
  for (const auto* patterns : {&selection.include, &selection.exclude}) {
    for (const std::string& pattern : *patterns) {
      const auto has_match = [&](const Node& root) {
        return !matching_paths(root, {&pattern, 1}, 1).empty();
      };
      if (roots.empty() || std::ranges::any_of(roots, has_match)) continue;
      const std::string meant = suggestion(trimmed(pattern), roots);
      fail(ErrorKind::not_found, "nothing matches \"{}\"; {}", pattern,
           meant.empty() ? "the top level holds " + top_level_names(roots.front())
                         : fmt::format("did you mean \"{}\"?", meant));
    }
  }
}

Node prune(const Node& root, const Selection& selection) {
  return selection.empty() ? root : Pruner(selection).prune(root, "");
}

Subtree select(const Node& root, const Selection& selection) {
  require_matches(selection, {&root, 1});
  const std::vector<std::string> paths = matching_paths(root, selection.include, 2);
  if (paths.size() == 1 && selection.contains(paths[0])) {
    const Node node = *find_path(root, paths[0]);
    const auto spells_it = [&](const std::string& pattern) { return trimmed(pattern) == paths[0]; };
    const bool is_leaf = node.is_scalar() || node.is(Kind::tensor);
    if (!is_leaf || std::ranges::any_of(selection.include, spells_it)) {
      return {paths[0], Pruner(selection).prune(node, paths[0])};
    }
  }
  return {"", prune(root, selection)};
}

}  // namespace ckpt
