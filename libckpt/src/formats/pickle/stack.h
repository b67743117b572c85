#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <optional>
#include <unordered_map>

#include "core/graph.h"

namespace ckpt::formats::pickle {

// The unpickler's stack, marks and memo. Whatever is built on it, cycles and deep nesting included,
// is freed safely. An instruction's operands are the values from some `start` to the top. Misuse
// throws `mismatch`.
class Stack {
 public:
  std::size_t size() const { return values_.size(); }
  const Node& operator[](std::size_t position) const { return values_[position].node; }

  void push(Node node) { values_.push_back({std::move(node)}); }
  void pop();
  void duplicate() { values_.push_back(share_top()); }
  void mark() { marks_.push_back(size()); }
  void pop_to_mark() { values_.resize(take_mark()); }

  // The two ways to find where the operands start.
  std::size_t last(std::size_t count) const;
  std::size_t take_mark();

  // Leaves the operands' places on the stack, for yield() or absorb().
  std::vector<Node> take(std::size_t start);
  // Replaces the operands by what was made of them. `is_shared` says that others may hold it.
  void yield(std::size_t start, Node result, bool is_shared = false);

  // The value below the operands, to be changed. absorb() then removes the operands.
  Node& target(std::size_t start);
  // An object may turn out to be a map or a tensor after something has referred to it.
  void replace_target(std::size_t start, Node replacement);
  void absorb(std::size_t start) { absorb(start, values_[start - 1]); }

  // The memo keeps only the slots that were announced.
  void announce(std::uint64_t slot) { memo_.try_emplace(slot); }
  void put(std::uint64_t slot);
  void put_next() { put(puts_); }
  void get(std::uint64_t slot);

  // The one value that is left, as a tree. `finish`, if any, may first change each node in it.
  Node seal(const std::function<void(Node&)>& finish);

 private:
  struct Value {
    Node node;
    // The longest chain of containers from here down that the graph does not hold. Most containers
    // are arguments that die at once, so it gets only enough to break cycles and deep nesting.
    unsigned loose = 0;
    // Only a value that something else holds can become part of a cycle.
    bool is_shared = false;
  };

  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  Value share_top();
  void absorb(std::size_t start, Value& holder);
  void update(Node& node) const;

  Graph graph_;
  std::vector<Value> values_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, std::optional<Value>> memo_;
  std::uint64_t puts_ = 0;
  // By the identity of objects that the graph keeps alive.
  std::unordered_map<const void*, Node> replacements_;
};

[[noreturn]] void malformed(std::string_view what);

}  // namespace ckpt::formats::pickle
