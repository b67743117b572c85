// Walks a live tree beside a stored one, for every form of part but an optimizer.
#include <ckpt/walk.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "core/fail.h"
#include "core/graph.h"
#include "core/text.h"
#include "ops/restore/pairing.h"
#include "ops/restore/plan.h"

namespace ckpt::restore {
namespace {

using Form = Stateful::Form;

struct Position {
  std::string live_path, stored_path;
  bool free = false;
  std::size_t depth = 0;
  bool in_module = false;
  // Free, and may also lack tensors.
  bool as_stored = false;
};

std::string step_name(const Node& key) {
  return escape_key(key.is(Kind::text) ? key.as_text() : repr(key));
}

Position beneath(const Position& at, const Node& live_key, const Node& stored_key) {
  // What a module returns from get_extra_state() is its own affair.
  const bool extra = live_key.is(Kind::text) && live_key.as_text().ends_with("_extra_state");
  return {.live_path = join_path(at.live_path, step_name(live_key)),
          .stored_path = join_path(at.stored_path, step_name(stored_key)),
          .free = at.free || extra,
          .depth = at.depth + 1,
          .in_module = at.in_module && !extra,
          .as_stored = at.as_stored};
}

bool is_from_module(const Map& state) {
  return state.type.is(Kind::object) && state.type.object().state.find("_metadata");
}

bool is_parameter(const Node& tensor) {
  const Node& attributes = tensor.tensor().attributes;
  return attributes.find("parameter") || attributes.find("requires_grad");
}

// Such as a Namespace or a dataclass. One with slots has a pair, whose second holds them.
bool is_record(const Object& object) {
  const Node& state = object.state;
  const bool is_pair = state.is(Kind::tuple) && state.items().size() == 2;
  return (is_pair ? state.items()[1] : state).is(Kind::map) && object.items.empty();
}

// Weights from before PyTorch 0.4.1, such as torchvision's first, have none of these.
bool counts_batches(const Map::Entry& entry) {
  return entry.key.is(Kind::text) && entry.key.as_text().ends_with("num_batches_tracked");
}

bool is_array(const Node& node) {
  return node.is(Kind::tensor) && !node.tensor().shape.empty() &&
         node.tensor().element_count() != 0;
}

// In a free form, scalars and empty tensors are values or placeholders that may come and go.
bool is_required(const Node& tensor, const Position& at) {
  return !at.free || (live_of(tensor) && is_array(tensor));
}

template <class Test>
bool holds(const Node& root, const Test& test) {
  return std::ranges::any_of(tensors(root), test, &NamedTensor::node);
}

bool holds_cycle(const Node& root) {
  bool found = false;
  walk(root, [&](const std::string&, const Node& node) {
    found = found || node.is(Kind::cycle);
    return !found;
  });
  return found;
}

class TreePlanner {
 public:
  TreePlanner(Plan& plan, const LivePart& part) : plan_(plan), part_(part) {
    for (const LivePart& other : plan.survey.parts) {
      if (&other != &part) taken_.insert(other.part.name);
    }
  }

  Node run(const Node& stored) {
    const std::string& name = part_.part.name;
    Node state = merge(part_.state, stored, {name, name, part_.form == Form::free});
    if (lacking_.empty() || tensors_paired_ > 0) return state;
    if (remedy_.empty()) remedy_ = ": missing " + some_of(lacking_);
    fail_unmatched();
  }

 private:
  [[noreturn]] void fail_unmatched() const {
    fail(ErrorKind::mismatch, "nothing stored matches the target{}", remedy_);
  }

  Node merge(const Node& live, const Node& stored, Position at) {
    require_depth(at.depth);
    if (at.free || !is_array(live)) ask_about(at);
    if (live.is(Kind::tensor) && stored.is(Kind::tensor)) return merge_tensors(live, stored, at);
    if (live.is_scalar() || stored.is_scalar()) return merge_unlike(live, stored, at);
    // What both sides share stays shared, so that the part can tell it from what only it shares.
    if (at.free && at.depth > 0 && !holds(live, live_of) && tensors(stored).empty()) return stored;
    Node& merged = merged_[{live.identity(), stored.identity()}];
    if (merged.is(Kind::null)) merged = merge_containers(live, stored, at);
    return merged;
  }

  Node merge_containers(const Node& live, const Node& stored, const Position& at) {
    if (live.is(Kind::map) && stored.is(Kind::map)) return merge_maps(live.map(), stored, at);
    if (live.has_items() && stored.has_items()) {
      std::vector<Node> items = merge_items(live.items(), stored.items(), at);
      if (stored.is(Kind::set)) return Node::set(std::move(items));
      return stored.is(Kind::tuple) ? Node::tuple(std::move(items)) : Node::list(std::move(items));
    }
    // A class is in __main__ or in a module, depending on how its program was started.
    if (live.is(Kind::object) && stored.is(Kind::object) &&
        (at.depth > 0 || live.object().name == stored.object().name)) {
      return merge_objects(live, stored, at);
    }
    return merge_unlike(live, stored, at);
  }

  Node merge_unlike(const Node& live, const Node& stored, const Position& at) {
    if (at.depth == 0 && part_.form != Form::free) {
      fail(ErrorKind::mismatch,
           "nothing stored matches the target, which is {}: it is stored as {}", repr(live),
           repr(stored));
    }
    const bool lacking = !may_go(live, at) && note_lacking(live, at);
    if (at.free) return lacking ? live : plan_.adopt(stored, at.live_path);
    const bool unexpected = note_unexpected(stored, at);
    return lacking || unexpected ? live : stored;
  }

  Node merge_objects(const Node& live, const Node& stored, Position at) {
    const bool is_same_class = live.object().name == stored.object().name;
    const bool has_fields = is_same_class && is_record(live.object()) && is_record(stored.object());
    // Most, such as sparse tensors, are replaced whole, but an optimizer may hold a parameter.
    if (!(has_fields ? holds(live, live_of) : holds(live, is_parameter))) {
      return plan_.adopt(stored, at.live_path);
    }
    if (!is_same_class) return merge_unlike(live, stored, at);
    // Fields that refer back to the object must lead to the result.
    Node merged =
        holds_cycle(stored) ? replace_tensors(stored, std::identity()) : Node(stored.object());
    const Object& theirs = replaced_.emplace_back(merged.object());
    at.free = true;
    // A field that is not stored keeps its value, which for a tensor would go unnoticed.
    at.as_stored = false;
    ++at.depth;
    if (has_fields) {
      merged.object().state = merge_fields(live.object().state, theirs.state, at);
    } else {
      merged.object().arguments = merge(live.object().arguments, theirs.arguments, at);
      merged.object().state = merge(live.object().state, theirs.state, at);
      merged.object().items = merge_items(live.object().items, theirs.items, at);
    }
    return merged;
  }

  Node merge_fields(const Node& live, const Node& stored, const Position& at) {
    if (live.is(Kind::map) || stored.is(Kind::map)) return merge_containers(live, stored, at);
    return Node::tuple({merge(live[0], stored[0], at), merge_containers(live[1], stored[1], at)});
  }

  Node merge_tensors(const Node& live, const Node& stored, const Position& at) {
    ++tensors_paired_;
    if (live.tensor().shape != stored.tensor().shape) {
      if (!is_required(live, at) || (at.free ? may_go(live, at) : resizes(at))) {
        return plan_.adopt(stored, at.live_path);
      }
      plan_.misshaped(live.tensor().shape, stored.tensor().shape, at.live_path);
      return live;
    }
    if (at.stored_path != at.live_path)
      plan_.report.renamed.push_back({at.stored_path, at.live_path});
    // A scalar may well be a constant that others share, such as an initial infinity.
    if (!live_of(live) || !is_required(live, at)) return plan_.adopt(stored, at.live_path);
    // One tensor may stand for several until the program replaces them.
    if (at.free && plan_.fills_otherwise(live, stored) && may_go(live, at)) {
      return plan_.adopt(stored, at.live_path);
    }
    plan_.fill(live, stored, at.live_path);
    return live;
  }

  // Whether the part takes what is stored in place of these live tensors.
  bool may_go(const Node& live, const Position& at) const {
    if (!at.free || live.is_scalar() || holds(live, is_parameter)) return false;
    return at.as_stored || (!at.in_module && (part_.form != Form::free || resizes(at)));
  }

  void ask_about(Position& at) const {
    if (part_.form == Form::tensors && !at.as_stored && resizes(at)) at.free = at.as_stored = true;
  }

  bool resizes(const Position& at) const {
    const std::string& name = part_.part.name;
    const std::size_t start = name.empty() ? 0 : std::min(name.size() + 1, at.live_path.size());
    return part_.part.state->resizes(at.live_path.substr(start));
  }

  std::vector<Node> merge_items(const std::vector<Node>& ours, const std::vector<Node>& theirs,
                                const Position& at) {
    std::vector<Node> items;
    for (std::size_t i = 0; i < std::max(ours.size(), theirs.size()); ++i) {
      Position next = beneath(at, i, i);
      if (i >= ours.size() || i >= theirs.size()) ask_about(next);
      if (taken_.contains(next.live_path)) {
        items.push_back(i < ours.size() ? ours[i] : Node());
      } else if (i >= theirs.size()) {
        if (!may_go(ours[i], next) && note_lacking(ours[i], next)) items.push_back(ours[i]);
      } else if (i < ours.size()) {
        items.push_back(merge(ours[i], theirs[i], next));
      } else if (next.free || !note_unexpected(theirs[i], next)) {
        items.push_back(plan_.adopt(theirs[i], next.live_path));
      }
    }
    return items;
  }

  // The result has the stored order, and then the live entries that stay as they are.
  Node merge_maps(const Map& live, const Node& stored, Position at) {
    at.in_module = at.in_module || is_from_module(live);
    const Pairing pairing =
        pair_entries(live, stored.map(), at.depth == 0 && part_.form == Form::weights,
                     {plan_.by_suffix && !at.free, plan_.options.rename});
    std::unordered_multimap<const Map::Entry*, const Map::Entry*> takers;
    for (std::size_t i = 0; i < pairing.size(); ++i) {
      if (pairing[i]) takers.emplace(pairing[i], &live.begin()[i]);
    }
    const bool was_emptied = at.as_stored && stored.map().empty();
    if (takers.empty() && !live.empty() && !was_emptied) note_unmatched(live, stored, at);

    Map merged;
    merged.type = at.free ? stored.map().type : live.type;
    for (const Map::Entry& entry : stored.map()) {
      const auto [first, last] = takers.equal_range(&entry);
      if (first == last) add_extra(entry, at, merged);
      for (auto taker = first; taker != last; ++taker) {
        const auto& [key, value] = *taker->second;
        const Position next = beneath(at, key, entry.key);
        merged.set(key, taken_.contains(next.live_path) ? value : merge(value, entry.value, next));
      }
    }
    const bool uncounted = !at.free && std::ranges::any_of(live, counts_batches) &&
                           std::ranges::none_of(stored.map(), counts_batches);
    if (uncounted)
      plan_.report.notes.emplace_back("no num_batches_tracked is stored, so the target's stay");
    for (std::size_t i = 0; i < pairing.size(); ++i) {
      if (pairing[i]) continue;
      const auto& [key, value] = live.begin()[i];
      if (uncounted && counts_batches(live.begin()[i])) {
        merged.set(key, value);
        continue;
      }
      const Position next = beneath(at, key, key);
      const bool taken = taken_.contains(next.live_path);
      if (at.as_stored && may_go(value, next)) continue;
      const bool lacking = !taken && note_lacking(value, next);
      if (!taken && !lacking && !at.free) plan_.lacks(value, next.live_path);
      if (lacking || !at.free) merged.set(key, value);
    }
    return merged;
  }

  void add_extra(const Map::Entry& entry, const Position& at, Map& merged) {
    Position next = beneath(at, entry.key, entry.key);
    ask_about(next);
    if (!at.free && !next.as_stored) {
      if (note_unexpected(entry.value, next) || part_.form == Form::weights) return;
      if (!tensors(entry.value).empty()) return;
    }
    merged.set(entry.key, plan_.adopt(entry.value, next.live_path));
  }

  void note_unmatched(const Map& live, const Node& stored, const Position& at) {
    if (remedy_.empty()) {
      remedy_ = explain_unpaired(live, stored, join_path(plan_.options.select, at.stored_path));
    }
    if (at.depth == 0) fail_unmatched();
  }

  // Both say whether there is any such tensor.
  bool note_lacking(const Node& live, const Position& at) {
    const std::size_t before = lacking_.size();
    for_each_tensor(live, at.live_path, [&](const Node& tensor, std::string path) {
      if (!is_required(tensor, at)) return;
      lacking_.push_back(path);
      plan_.lacks(tensor, std::move(path));
    });
    return lacking_.size() > before;
  }

  bool note_unexpected(const Node& stored, const Position& at) {
    std::vector<std::string>& unexpected = plan_.report.unexpected;
    const std::size_t before = unexpected.size();
    for_each_tensor(stored, at.stored_path,
                    [&](const Node&, std::string path) { unexpected.push_back(std::move(path)); });
    return unexpected.size() > before;
  }

  // Leaves out what other parts take.
  void for_each_tensor(const Node& root, const std::string& root_path,
                       const std::function<void(const Node&, std::string)>& visit) const {
    walk(root, [&](const std::string& relative, const Node& node) {
      std::string path = join_path(root_path, relative);
      if (taken_.contains(path)) return false;
      if (node.is(Kind::tensor)) visit(node, std::move(path));
      return !node.is(Kind::tensor);
    });
  }

  Plan& plan_;
  const LivePart& part_;
  std::set<std::string> taken_;
  std::map<std::pair<const void*, const void*>, Node> merged_;
  std::deque<Object> replaced_;  // Keeps the keys of `merged_` from being used again.
  std::size_t tensors_paired_ = 0;
  std::vector<std::string> lacking_;
  std::string remedy_;
};

}  // namespace

Node plan_tree(Plan& plan, const LivePart& part, const Node& stored) {
  return TreePlanner(plan, part).run(stored);
}

}  // namespace ckpt::restore
