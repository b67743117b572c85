#include <ckpt/walk.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/graph.h"

namespace ckpt {
namespace {

constexpr std::size_t kLongestSpelledKey = 200;

bool is_plain_text(const Map::Entry& entry) {
  return entry.key.is(Kind::text) && !entry.key.as_text().empty();
}
bool is_integer(const Map::Entry& entry) { return entry.key.is(Kind::integer); }

std::string key_name(const Node& key) {
  if (key.is(Kind::integer)) return std::to_string(key.as_integer());
  if (!key.is(Kind::text)) return escape_key(repr(key, kLongestSpelledKey));
  return key.as_text().empty() ? "\"\"" : escape_key(key.as_text());
}

// Keys that are not text keep their names; text gives way by taking quotes.
void make_names_unique(const Map& map, std::span<Child> named) {
  std::unordered_set<std::string> taken;
  for (const bool text : {false, true}) {
    std::size_t position = 0;
    for (const Map::Entry& entry : map) {
      std::string& name = named[position++].name;
      if (entry.key.is(Kind::text) != text || taken.insert(name).second) continue;
      if (text) name = '"' + name + '"';
      if (!taken.insert(name).second) name += "~#" + std::to_string(position - 1);
    }
  }
}

void add_field(std::vector<Child>& out, const char* name, const Node& node, bool is_detail) {
  if (!node.is(Kind::null)) out.push_back({name, node, is_detail});
}

void add_items(std::vector<Child>& out, const std::vector<Node>& items) {
  out.reserve(out.size() + items.size());
  for (std::size_t i = 0; i < items.size(); ++i) out.push_back({std::to_string(i), items[i]});
}

void add_entries(std::vector<Child>& out, const Map& map) {
  out.reserve(map.size());
  for (const auto& [key, value] : map) out.push_back({key_name(key), value});
  if (!std::ranges::all_of(map, is_plain_text) && !std::ranges::all_of(map, is_integer)) {
    make_names_unique(map, out);
  }
  std::size_t position = 0;
  for (const auto& [key, value] : map) {
    if (!key.is_scalar()) out.push_back({"~key" + std::to_string(position), key, true});
    ++position;
  }
  add_field(out, "~type", map.type, true);
}

void add_object(std::vector<Child>& out, const Object& object) {
  if (object.state.is(Kind::map) && object.items.empty()) {
    add_entries(out, object.state.map());
  } else {
    add_items(out, object.items);
    add_field(out, "~state", object.state, false);
  }
  add_field(out, "~callable", object.callable, false);
  const bool no_arguments = object.arguments.has_items() && object.arguments.items().empty();
  if (!no_arguments) add_field(out, "~arguments", object.arguments, false);
  add_field(out, "~keywords", object.keywords, false);
}

using Visit = std::function<bool(const std::string&, const Node&)>;

void walk_from(const Node& node, std::string& path, std::size_t depth, const Visit& visit) {
  if (!visit(path, node) || node.is_scalar()) return;
  require_depth(depth);
  const std::size_t length = path.size();
  for (const Child& child : children(node)) {
    if (depth > 0) path += '/';
    path += child.name;
    walk_from(child.node, path, depth + 1, visit);
    path.resize(length);
  }
}

Node shallow_copy(const Node& node) {
  switch (node.kind()) {
    case Kind::list: return Node::list(node.items());
    case Kind::tuple: return Node::tuple(node.items());
    case Kind::set: return Node::set(node.items());
    case Kind::map: return node.map();
    default: return node.object();
  }
}

class TensorReplacer {
 public:
  explicit TensorReplacer(const std::function<Node(const Node&)>& replace) : replace_(replace) {}

  Node copy(const Node& node, std::size_t depth) {
    if (node.is_scalar()) return node;
    if (node.is(Kind::cycle)) {
      const auto found = copies_.find(node.target().identity());
      return found == copies_.end() ? node : Node::cycle(found->second);
    }
    require_depth(depth);
    const auto [entry, is_new] = copies_.try_emplace(node.identity());
    Node& result = entry->second;
    if (!is_new) return result;
    if (node.is(Kind::tensor)) return result = replace_(node);
    result = shallow_copy(node);
    for_each_edge(result, [&](Node& edge) { edge = copy(edge, depth + 1); });
    return result;
  }

 private:
  const std::function<Node(const Node&)>& replace_;
  std::unordered_map<const void*, Node> copies_;
};

}  // namespace

std::string escape_key(std::string_view key) {
  if (key.find('~') == key.npos && key.find('/') == key.npos) return std::string(key);
  std::string escaped;
  for (const char letter : key) {
    if (letter == '~' || letter == '/') {
      escaped += letter == '~' ? "~0" : "~1";
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string join_path(std::string_view parent, std::string_view name) {
  std::string path(parent);
  if (!parent.empty() && !name.empty()) path += '/';
  return path += name;
}

std::vector<Child> children(const Node& node) {
  std::vector<Child> out;
  if (node.has_items()) add_items(out, node.items());
  if (node.is(Kind::map)) add_entries(out, node.map());
  if (node.is(Kind::object)) add_object(out, node.object());
  if (node.is(Kind::tensor)) add_field(out, "~attributes", node.tensor().attributes, true);
  return out;
}

void walk(const Node& root, const Visit& visit) {
  std::string path;
  walk_from(root, path, 0, visit);
}

std::vector<NamedTensor> tensors(const Node& root) {
  std::vector<NamedTensor> found;
  walk(root, [&](const std::string& path, const Node& node) {
    if (node.is(Kind::tensor)) found.push_back({path, node});
    return true;
  });
  return found;
}

std::optional<Node> find_path(const Node& root, std::string_view path) {
  Node node = root;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    const std::vector<Child> all = children(node);
    const auto found = std::ranges::find(all, name, &Child::name);
    if (found == all.end()) return std::nullopt;
    node = found->node;
  }
  return node;
}

Node replace_tensors(const Node& root, const std::function<Node(const Node&)>& replace) {
  return TensorReplacer(replace).copy(root, 0);
}

}  // namespace ckpt
