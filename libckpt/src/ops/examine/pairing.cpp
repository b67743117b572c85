// Finds each leaf's counterpart: by path, then across a changed prefix, then by content.
#include "ops/examine/pairing.h"

#include <ckpt/checkpoint.h>
#include <ckpt/match.h>
#include <ckpt/walk.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "core/graph.h"
#include "ops/examine/nodes.h"

namespace ckpt::examine {
namespace {

// As many as a batch norm has.
constexpr std::size_t kMostKeysOfALayer = 5;
constexpr std::size_t kLongestMember = 4096;

struct Leaf {
  std::string path;
  Node node;
  bool taken = false;
};
using Leaves = std::vector<Leaf>;
using Names = std::vector<std::string>;
using Partners = std::vector<std::optional<std::size_t>>;

// Formats differ in what they keep of how maps and tensors are made, so that is not compared.
std::vector<Child> contents(const Node& node) {
  std::vector<Child> all = children(node);
  std::erase_if(all, [](const Child& child) { return child.is_detail; });
  if (!node.is(Kind::set)) return all;
  // Python writes a set in an order that changes from run to run.
  std::multimap<std::string, Node> sorted;
  for (const Child& child : all) sorted.emplace(repr(child.node, kLongestMember), child.node);
  auto child = all.begin();
  for (const auto& [spelling, member] : sorted) (child++)->node = member;
  return all;
}

bool is_row_of_scalars(const Node& node) {
  return node.has_items() && std::ranges::all_of(node.items(), &Node::is_scalar);
}

// A list and a tuple count as one class, since some formats have only one of them.
bool is_same_class(const Node& a, const Node& b) {
  const auto kind = [](const Node& node) {
    return node.is(Kind::tuple) ? Kind::list : node.kind();
  };
  if (kind(a) != kind(b)) return false;
  return !a.is(Kind::object) ||
         (a.object().module == b.object().module && a.object().name == b.object().name);
}

// What a dict subclass or a pickled module has beside its entries. A state dict's `_metadata` only
// repeats the names of its layers.
Node attributes_of(const Map& map) {
  if (!map.type.is(Kind::object) || map.type.object().state.is(Kind::null)) return Map();
  const Node& state = map.type.object().state;
  if (!state.is(Kind::map)) return state;
  Map attributes = state.map();
  attributes.erase("_metadata");
  return attributes;
}

Partners partners_by_name(const Names& a, const Names& b) {
  std::unordered_map<std::string_view, std::size_t> positions(b.size());
  for (std::size_t i = 0; i < b.size(); ++i) positions.emplace(b[i], i);
  Partners partners(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const auto found = positions.extract(a[i])) partners[i] = found.mapped();
  }
  return partners;
}

std::size_t count_paired(const Partners& partners) {
  return partners.size() - std::ranges::count(partners, std::optional<std::size_t>());
}

Partners partners_across_wrappers(const Names& a, const Names& b) {
  Partners exact = partners_by_name(a, b);
  if (count_paired(exact) == std::min(a.size(), b.size())) return exact;
  KeyMatch match = match_keys(a, b);
  const bool helps =
      match.ambiguities.empty() && count_paired(match.stored_of) > count_paired(exact);
  return helps ? std::move(match.stored_of) : std::move(exact);
}

// Nested and dotted keys read alike in these.
Names dotted_paths(const Leaves& leaves) {
  Names names;
  for (const Leaf& leaf : leaves) std::ranges::replace(names.emplace_back(leaf.path), '/', '.');
  return names;
}

class Matcher {
 public:
  explicit Matcher(const DiffOptions& options)
      : options_(options),
        included_{options.selection.include, {}},
        not_excluded_{{}, options.selection.exclude} {}

  std::vector<Pair> match(const Node& a, const Node& b) && {
    pair({"", "", a, b}, 0);
    pair_across_prefix();
    for (Leaves* leaves : {&only_a_, &only_b_}) {
      std::erase_if(*leaves, [&](const Leaf& leaf) {
        return leaf.taken || !options_.selection.contains(leaf.path);
      });
    }
    pair_by_content();
    for (const auto& [path, node, taken] : only_a_) {
      if (!taken) pairs_.push_back({path, path, node, {}, Naming::same, Change::removed});
    }
    for (const auto& [path, node, taken] : only_b_) {
      if (!taken) pairs_.push_back({path, path, {}, node, Naming::same, Change::added});
    }
    return std::move(pairs_);
  }

 private:
  void record(Pair pair, Change change) {
    pair.change = change;
    if (!pair.has_tensor() && !pair.differs()) return;
    if (!included_.contains(pair.path_a) && !included_.contains(pair.path_b)) return;
    if (!not_excluded_.contains(pair.path_a) || !not_excluded_.contains(pair.path_b)) return;
    pairs_.push_back(std::move(pair));
  }

  bool is_same_value(const Node& a, const Node& b) const {
    if (a.is(Kind::cycle) && b.is(Kind::cycle)) return true;
    if (!a.is(Kind::real) || !b.is(Kind::real)) return a == b;
    const double left = a.as_real(), right = b.as_real();
    if (!std::isfinite(left) || !std::isfinite(right))
      return left == right || (std::isnan(left) && std::isnan(right));
    return std::abs(left - right) <= options_.atol + options_.rtol * std::abs(right);
  }

  // Whether one row cannot stand for it: it holds tensors, or only something within may be
  // selected.
  bool needs_opening(const Node& node, const std::string& path) const {
    return is_container(node) && (holds_tensors(node) || !included_.contains(path));
  }

  void pair(const Pair& both, std::size_t depth) {
    require_depth(depth);
    const Node &a = both.a, &b = both.b;
    if (a.is(Kind::tensor) && b.is(Kind::tensor)) {
      record(both, Change::same);
      pair_tensor_attributes(both, depth);
    } else if (is_container(a) && is_container(b)) {
      const bool resized =
          is_row_of_scalars(a) && is_row_of_scalars(b) && a.items().size() != b.items().size();
      const bool replaced = resized || !is_same_class(a, b);
      if (replaced) record(both, Change::changed);
      if (!replaced || needs_opening(a, both.path_a) || needs_opening(b, both.path_b)) {
        pair_children(both, depth);
      }
      if (a.is(Kind::map) && b.is(Kind::map)) pair_map_attributes(both, depth);
    } else if (needs_opening(a, both.path_a) || needs_opening(b, both.path_b)) {
      add_leaves(a, both.path_a, depth, only_a_);
      add_leaves(b, both.path_b, depth, only_b_);
    } else {
      record(both, is_same_value(a, b) ? Change::same : Change::changed);
    }
  }

  void pair_at(const Pair& parents, std::string_view place, const Node& a, const Node& b,
               std::size_t depth) {
    pair({join_path(parents.path_a, place), join_path(parents.path_b, place), a, b, parents.naming},
         depth + 1);
  }

  // Many formats keep no attributes, so lacking them is a difference only if they hold tensors.
  void pair_tensor_attributes(const Pair& both, std::size_t depth) {
    const Node &left = both.a.tensor().attributes, &right = both.b.tensor().attributes;
    if (left.is(Kind::null) && right.is(Kind::null)) return;
    for (const char* key : {"quantization", "state"}) {
      const Node *a = left.find(key), *b = right.find(key);
      if ((a && b) || (a && holds_tensors(*a)) || (b && holds_tensors(*b))) {
        pair_at(both, join_path("~attributes", key), a ? *a : Map(), b ? *b : Map(), depth);
      }
    }
  }

  // A module equals its state dict, but two modules must also agree in their layers and settings.
  void pair_map_attributes(const Pair& both, std::size_t depth) {
    const Map &left = both.a.map(), &right = both.b.map();
    if (!left.type.is(Kind::object) && !right.type.is(Kind::object)) return;
    const Node a = attributes_of(left), b = attributes_of(right);
    if (is_same_class(left.type, right.type) || holds_tensors(a) || holds_tensors(b)) {
      pair_at(both, "~type", a, b, depth);
    }
  }

  void pair_children(const Pair& parents, std::size_t depth) {
    const std::vector<Child> a = contents(parents.a), b = contents(parents.b);
    Names names_a, names_b;
    for (const Child& child : a) names_a.push_back(child.name);
    for (const Child& child : b) names_b.push_back(child.name);
    const Partners partners = partners_across_wrappers(names_a, names_b);
    std::vector<bool> taken(b.size());
    for (std::size_t i = 0; i < a.size(); ++i) {
      const std::string path = join_path(parents.path_a, a[i].name);
      if (!partners[i]) {
        add_leaves(a[i].node, path, depth + 1, only_a_);
        continue;
      }
      const Child& partner = b[*partners[i]];
      taken[*partners[i]] = true;
      const Naming naming =
          std::max(parents.naming, partner.name == a[i].name ? Naming::same : Naming::wrapped);
      const Pair both{path, join_path(parents.path_b, partner.name), a[i].node, partner.node,
                      naming};
      pair(both, depth + 1);
      // 0 and "0" have the same name, and so have long keys that start alike.
      if (partner.name == a[i].name && parents.a.is(Kind::map) && parents.b.is(Kind::map)) {
        const Node& key_a = (parents.a.map().begin() + i)->key;
        const Node& key_b = (parents.b.map().begin() + *partners[i])->key;
        if (key_a != key_b) pair_at(both, "~key", key_a, key_b, depth + 1);
      }
    }
    for (std::size_t i = 0; i < b.size(); ++i) {
      if (!taken[i])
        add_leaves(b[i].node, join_path(parents.path_b, b[i].name), depth + 1, only_b_);
    }
  }

  void add_leaves(const Node& node, const std::string& path, std::size_t depth, Leaves& out) const {
    require_depth(depth);
    const std::vector<Child> inside =
        is_row_of_scalars(node) && included_.contains(path) ? std::vector<Child>() : contents(node);
    if (inside.empty()) out.push_back({path, node});
    for (const Child& child : inside)
      add_leaves(child.node, join_path(path, child.name), depth + 1, out);
  }

  // One layer that has made way for another is no renaming, so a new prefix must fit several
  // layers, or all that there are.
  void pair_across_prefix() {
    if (only_a_.empty() || only_b_.empty()) return;
    const Names a = dotted_paths(only_a_), b = dotted_paths(only_b_);
    Partners partners = partners_across_wrappers(a, b);
    if (const std::optional<Rename> rename = suggest_prefix(a, b)) {
      KeyMatch match = match_keys(a, b, {.rename = {*rename}});
      const std::size_t paired = count_paired(match.stored_of);
      const bool is_broad = paired > kMostKeysOfALayer || pairs_.empty();
      if (is_broad && match.ambiguities.empty() && paired > count_paired(partners)) {
        partners = std::move(match.stored_of);
      }
    }
    for (std::size_t i = 0; i < partners.size(); ++i) {
      if (partners[i]) pair_renamed(i, *partners[i]);
    }
  }

  void pair_by_content() {
    using Form = std::pair<DType, Shape>;
    const auto form_of = [](const Leaf& leaf) -> std::optional<Form> {
      if (!leaf.node.is(Kind::tensor) || !leaf.node.tensor().source) return std::nullopt;
      return Form(leaf.node.tensor().dtype, leaf.node.tensor().shape);
    };
    std::set<std::optional<Form>> forms_a, shared;
    for (const Leaf& leaf : only_a_) forms_a.insert(form_of(leaf));
    forms_a.erase(std::nullopt);

    std::multimap<Hash, std::size_t> candidates;
    for (std::size_t i = 0; i < only_b_.size(); ++i) {
      if (!forms_a.contains(form_of(only_b_[i]))) continue;
      shared.insert(form_of(only_b_[i]));
      candidates.emplace(content_hash(only_b_[i].node.tensor(), options_.work), i);
    }
    for (std::size_t i = 0; i < only_a_.size(); ++i) {
      if (!shared.contains(form_of(only_a_[i]))) continue;
      const Hash hash = content_hash(only_a_[i].node.tensor(), options_.work);
      const auto found = candidates.lower_bound(hash);
      if (found == candidates.end() || found->first != hash) continue;
      pair_renamed(i, candidates.extract(found).mapped());
    }
  }

  void pair_renamed(std::size_t a, std::size_t b) {
    only_a_[a].taken = only_b_[b].taken = true;
    pair({only_a_[a].path, only_b_[b].path, only_a_[a].node, only_b_[b].node, Naming::renamed}, 0);
  }

  const DiffOptions& options_;
  Selection included_, not_excluded_;
  std::vector<Pair> pairs_;
  Leaves only_a_, only_b_;
};

}  // namespace

std::vector<Pair> pair_leaves(const Node& a, const Node& b, const DiffOptions& options) {
  return Matcher(options).match(a, b);
}

}  // namespace ckpt::examine
