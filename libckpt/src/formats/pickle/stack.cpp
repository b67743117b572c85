#include "formats/pickle/stack.h"

#include <algorithm>
#include <unordered_set>

namespace ckpt::formats::pickle {
namespace {

constexpr unsigned kLongestLooseChain = 32;

}  // namespace

void malformed(std::string_view what) { throw Error(ErrorKind::mismatch, std::string(what)); }

void Stack::pop() { values_.resize(size() == floor() ? take_mark() : last(1)); }

std::size_t Stack::last(std::size_t count) const {
  if (size() - floor() < count) malformed("an instruction lacks operands");
  return size() - count;
}

std::size_t Stack::take_mark() {
  if (marks_.empty()) malformed("an instruction lacks its mark");
  const std::size_t mark = marks_.back();
  marks_.pop_back();
  return mark;
}

std::vector<Node> Stack::take(std::size_t start) {
  std::vector<Node> nodes;
  nodes.reserve(size() - start);
  for (std::size_t i = start; i < size(); ++i) nodes.push_back(std::move(values_[i].node));
  return nodes;
}

void Stack::absorb(std::size_t start, Value& holder) {
  for (std::size_t i = start; i < size(); ++i) {
    holder.loose = std::max(holder.loose, values_[i].loose + 1);
  }
  values_.resize(start);
  if (holder.loose <= kLongestLooseChain) return;
  graph_.add(holder.node);
  holder.loose = 0;
}

void Stack::yield(std::size_t start, Node result, bool is_shared) {
  Value value{std::move(result), 0, is_shared};
  absorb(start, value);
  values_.push_back(std::move(value));
}

Node& Stack::target(std::size_t start) {
  if (start <= floor()) malformed("an instruction lacks operands");
  Value& value = values_[start - 1];
  if (value.node.is(Kind::object) && value.node.object().form == Object::Form::reference) {
    malformed("it changes a class");
  }
  if (value.is_shared) graph_.add(value.node);
  return value.node;
}

void Stack::replace_target(std::size_t start, Node replacement) {
  Value& value = values_[start - 1];
  if (value.is_shared) replacements_[value.node.identity()] = graph_.add(replacement);
  value = {std::move(replacement), value.loose + 1, true};
}

void Stack::update(Node& node) const {
  if (!node.is(Kind::object)) return;
  const auto found = replacements_.find(node.identity());
  if (found != replacements_.end()) node = found->second;
}

Stack::Value Stack::share_top() {
  Value& top = values_[last(1)];
  top.is_shared = true;
  return top;
}

void Stack::put(std::uint64_t slot) {
  if (const auto found = memo_.find(slot); found != memo_.end()) found->second = share_top();
  ++puts_;
}

void Stack::get(std::uint64_t slot) {
  std::optional<Value>& value = memo_[slot];
  if (!value) malformed("it refers to a value that it does not have");
  update(value->node);
  values_.push_back(*value);
}

Node Stack::seal(const std::function<void(Node&)>& finish) {
  if (size() != 1 || !marks_.empty()) malformed("it does not end with one value");
  Node root = values_[0].node;
  std::unordered_set<const void*> seen;
  std::vector<Node> pending;
  const auto visit = [&](Node& edge) {
    update(edge);
    if (finish) finish(edge);
    if (!edge.is_scalar() && seen.insert(edge.identity()).second) pending.push_back(edge);
  };
  if (finish || !replacements_.empty()) visit(root);
  while (!pending.empty()) {
    Node node = std::move(pending.back());
    pending.pop_back();
    for_each_edge(node, visit);
  }
  return graph_.seal(std::move(root));
}

}  // namespace ckpt::formats::pickle
