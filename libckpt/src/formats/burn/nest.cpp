#include "formats/burn/nest.h"

#include <algorithm>
#include <charconv>

#include "core/graph.h"

namespace ckpt::formats::burn {
namespace {

bool insert(Node map, std::string_view name, const Node& value) {
  for (std::size_t depth = 0;; ++depth) {
    require_depth(depth);
    const std::size_t dot = name.find('.');
    const Node key = name.substr(0, dot);
    const Node* taken = map.map().find(key);
    if (taken && (dot == name.npos || !taken->is(Kind::map))) return false;
    if (dot == name.npos) {
      map.map().set(key, value);
      return true;
    }
    map = Node(taken ? *taken : map.map().set(key, Map()));
    name.remove_prefix(dot + 1);
  }
}

Node with_lists(Node node, Gaps gaps) {
  if (!node.is(Kind::map) || node.map().empty()) return node;
  std::vector<std::pair<std::uint64_t, Node>> indexed;
  for (auto& [key, value] : node.map()) {
    value = with_lists(value, gaps);
    if (const auto index = decimal(key.as_text())) indexed.emplace_back(*index, value);
  }
  if (indexed.size() < node.map().size()) return node;
  std::ranges::sort(indexed, {}, [](const auto& entry) { return entry.first; });
  // Numbers that are this far apart are names.
  if (gaps == Gaps::null && indexed.back().first > 8 * indexed.size()) return node;
  std::vector<Node> items;
  for (auto& [index, value] : indexed) {
    if (gaps == Gaps::null) items.resize(index);
    items.push_back(std::move(value));
  }
  return Node::list(std::move(items));
}

}  // namespace

std::optional<Node> nest(std::span<const Child> named, Gaps gaps) {
  const Node root = Map();
  for (const Child& child : named) {
    if (!insert(root, child.name, child.node)) return std::nullopt;
  }
  return with_lists(root, gaps);
}

std::string join_name(std::string_view parent, std::string_view name) {
  return std::string(parent).append(parent.empty() ? "" : ".").append(name);
}

std::optional<std::uint64_t> decimal(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || (text.size() > 1 && text[0] == '0')) return {};
  return number;
}

}  // namespace ckpt::formats::burn
