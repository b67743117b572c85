// --strip-prefix and --rename.
#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "core/fail.h"
#include "core/graph.h"
#include "ops/convert/edit.h"

namespace ckpt::ops {
namespace {

using NewName = std::function<std::string(std::string_view key, bool at_root)>;

// Renames the text keys of every map that holds tensors. The keys of settings stay.
class Renamer {
 public:
  explicit Renamer(NewName new_name) : new_name_(std::move(new_name)) {}

  Node rename(const Node& root) {
    // Changing a copy in place keeps sharing and cycles.
    Node copy = replace_tensors(root, [](const Node& tensor) { return tensor; });
    visit(copy, true);
    return copy;
  }

 private:
  // Returns whether `node` holds tensors.
  bool visit(Node& node, bool at_root) {
    if (node.is(Kind::tensor)) return true;
    if (node.is_scalar() || node.is(Kind::cycle)) return false;
    const auto [entry, is_new] = holds_tensors_.try_emplace(node.identity());
    bool& holds_tensors = entry->second;
    if (!is_new) return holds_tensors;
    for_each_edge(node, [&](Node& edge) { holds_tensors |= visit(edge, false); });
    if (holds_tensors && node.is(Kind::map)) rename_entries(node.map(), at_root);
    return holds_tensors;
  }

  void rename_entries(Map& map, bool at_root) const {
    Map renamed;
    for (const auto& [key, value] : map) {
      const Node name = key.is(Kind::text) ? Node(new_name_(key.as_text(), at_root)) : key;
      if (name.is(Kind::text) && renamed.find(name)) {
        fail(ErrorKind::mismatch, "{} and another key would both be called {}", repr(key),
             repr(name));
      }
      renamed.set(name, value);
    }
    renamed.type = map.type;
    if (map.type.is(Kind::object) && map.type.object().state.is(Kind::map)) {
      Node* versions = renamed.type.object().state.map().find("_metadata");
      if (versions && versions->is(Kind::map)) *versions = rename_modules(versions->map(), at_root);
    }
    map = std::move(renamed);
  }

  // A state dict's `_metadata` is keyed by the names of modules. A child replaces its wrapper.
  Map rename_modules(const Map& versions, bool at_root) const {
    Map renamed;
    renamed.type = versions.type;
    for (const auto& [key, value] : versions) {
      if (!key.is(Kind::text)) return versions;
      const std::string& module = key.as_text();
      std::string name = new_name_(module.empty() ? module : module + '.', at_root);
      if (name.ends_with('.')) name.pop_back();
      renamed.set(std::move(name), value);
    }
    return renamed;
  }

  NewName new_name_;
  std::unordered_map<const void*, bool> holds_tensors_;
};

std::string_view without_dots(std::string_view segments) {
  if (segments.starts_with('.')) segments.remove_prefix(1);
  if (segments.ends_with('.')) segments.remove_suffix(1);
  return segments;
}

bool starts_with_segments(std::string_view key, std::string_view segments) {
  return key.starts_with(segments) &&
         (key.size() == segments.size() || key[segments.size()] == '.');
}

// Takes each prefix off at most once, in whichever order they are stacked.
std::string_view stripped(std::string_view key, std::vector<std::string_view> prefixes) {
  while (true) {
    const auto found =
        std::ranges::find_if(prefixes, [&](auto prefix) { return key.starts_with(prefix); });
    if (found == prefixes.end()) return key;
    key.remove_prefix(found->size());
    prefixes.erase(found);
  }
}

// One pass from left to right, so that rules can swap names and none sees another's result.
std::string with_renames(std::string_view key, bool at_root, std::span<const Rename> rules,
                         std::vector<bool>& used) {
  std::string name;
  for (const Rename& rule : rules) {
    if (!rule.from.empty() || !at_root) continue;
    name += rule.to + '.';
    used[&rule - rules.data()] = true;
  }
  for (bool more = true; more;) {
    const auto rule = std::ranges::find_if(rules, [&](const Rename& candidate) {
      return !candidate.from.empty() && starts_with_segments(key, candidate.from);
    });
    const std::size_t length = rule == rules.end() ? key.find('.') : rule->from.size();
    if (rule == rules.end()) {
      name.append(key.substr(0, length)) += '.';
    } else {
      if (!rule->to.empty()) name += rule->to + '.';
      used[rule - rules.begin()] = true;
    }
    more = length < key.size();
    if (more) key.remove_prefix(length + 1);
  }
  if (!name.empty()) name.pop_back();
  return name;
}

}  // namespace

Node strip_prefixes(const Node& root, std::span<const std::string> prefixes) {
  std::vector<std::string> whole(prefixes.begin(), prefixes.end());
  for (std::string& prefix : whole) {
    if (prefix.empty() || std::isalnum(static_cast<unsigned char>(prefix.back()))) prefix += '.';
  }
  bool changed = false;
  Node result = Renamer([&](std::string_view key, bool) {
                  const std::string_view rest = stripped(key, {whole.begin(), whole.end()});
                  changed |= rest.size() != key.size();
                  return std::string(rest);
                }).rename(root);
  if (!changed) {
    fail(ErrorKind::not_found, "--strip-prefix: no key starts with \"{}\"{}", whole.front(),
         whole.front().find('/') == std::string::npos ? "" : "; to drop a level, use --select");
  }
  return result;
}

Node rename_keys(const Node& root, std::span<const Rename> renames) {
  std::vector<Rename> rules;
  for (const auto& [from, to] : renames) {
    rules.push_back({std::string(without_dots(from)), std::string(without_dots(to))});
  }
  std::vector<bool> used(rules.size());
  Node result = Renamer([&](std::string_view key, bool at_root) {
                  return with_renames(key, at_root, rules, used);
                }).rename(root);
  for (std::size_t i = 0; i < rules.size(); ++i) {
    if (used[i]) continue;
    fail(ErrorKind::not_found,
         "--rename: no key has \"{}\" in it; give whole dotted segments of a key, not a path or a "
         "glob",
         rules[i].from);
  }
  return result;
}

}  // namespace ckpt::ops
