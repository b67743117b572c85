#include <ckpt/tree.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "core/bytes.h"
#include "core/fail.h"
#include "core/limits.h"

namespace ckpt {
namespace {

using Items = std::vector<Node>;

struct Ancestor {
  Kind kind;
  std::weak_ptr<void> body;
};

// Small maps are searched faster than they are hashed.
constexpr std::size_t kUnindexedEntries = 8;

std::size_t hash_of(const Node& scalar) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const auto mix = [](std::uint64_t bits) { return (bits ^ bits >> 32) * kGoldenRatio >> 32; };
  switch (scalar.kind()) {
    case Kind::integer: return mix(scalar.as_integer());
    case Kind::real: return mix(std::bit_cast<std::uint64_t>(scalar.as_real()));
    case Kind::text: return std::hash<std::string>{}(scalar.as_text());
    case Kind::bytes:
    case Kind::big_integer: return std::hash<std::string>{}(scalar.as_bytes());
    default: return 0;
  }
}

std::uint64_t checked_product(std::uint64_t left, std::uint64_t right) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    fail(ErrorKind::limit, "a tensor's shape is too large: its size does not fit 63 bits");
  }
  return product;
}

}  // namespace

std::string_view name(Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"null", "boolean", "integer", "big integer", "float", "text", "bytes", "list", "tuple",
       "set", "map", "object", "tensor", "cycle"});
  return kNames[static_cast<std::size_t>(kind)];
}

Node::Node(double value) : kind_(Kind::real), bits_(std::bit_cast<std::int64_t>(value)) {}
Node::Node(std::string text) : Node(Kind::text, std::make_shared<std::string>(std::move(text))) {}
Node::Node(Map map) : Node(Kind::map, std::make_shared<Map>(std::move(map))) {}
Node::Node(Object object) : Node(Kind::object, std::make_shared<Object>(std::move(object))) {}

Node::Node(Tensor tensor) : kind_(Kind::tensor) {
  if (tensor.shape.size() > limits::kRank) {
    fail(ErrorKind::limit, "a tensor has {} dimensions; the limit is {}", tensor.shape.size(),
         limits::kRank);
  }
  const std::uint64_t size = tensor.byte_size();
  if (tensor.source && tensor.source->size() != size) {
    fail(ErrorKind::mismatch, "a {} tensor of {} elements takes {} bytes, but has {}",
         name(tensor.dtype), tensor.element_count(), size, tensor.source->size());
  }
  body_ = std::make_shared<Tensor>(std::move(tensor));
}

Node Node::bytes(std::string bytes) {
  return {Kind::bytes, std::make_shared<std::string>(std::move(bytes))};
}

Node Node::big_integer(std::string bytes) {
  const auto extension = [](char byte) { return (byte & 0x80) != 0 ? '\xff' : '\0'; };
  while (bytes.size() > 1 && bytes.back() == extension(bytes[bytes.size() - 2])) bytes.pop_back();
  if (bytes.size() > 8) return {Kind::big_integer, std::make_shared<std::string>(std::move(bytes))};
  bytes.resize(8, bytes.empty() ? '\0' : extension(bytes.back()));
  return load<std::int64_t>(bytes.data());
}

Node Node::from_unsigned(std::uint64_t value) {
  if (value >> 63 == 0) return static_cast<std::int64_t>(value);
  std::string bytes(9, '\0');
  store(bytes.data(), value);
  return big_integer(std::move(bytes));
}

Node Node::list(Items items) { return {Kind::list, std::make_shared<Items>(std::move(items))}; }
Node Node::tuple(Items items) { return {Kind::tuple, std::make_shared<Items>(std::move(items))}; }
Node Node::set(Items items) { return {Kind::set, std::make_shared<Items>(std::move(items))}; }

Node Node::cycle(const Node& ancestor) {
  if (ancestor.is_scalar() || ancestor.is(Kind::cycle)) return ancestor;
  return {Kind::cycle, std::make_shared<Ancestor>(Ancestor{ancestor.kind_, ancestor.body_})};
}

void* Node::body_if(bool fits, Kind expected) const {
  if (!fits) fail(ErrorKind::mismatch, "expected {}, found {}", name(expected), name(kind_));
  return body_.get();
}

bool Node::as_bool() const {
  body_if(is(Kind::boolean), Kind::boolean);
  return bits_ != 0;
}

std::int64_t Node::as_integer() const {
  body_if(is(Kind::integer), Kind::integer);
  return bits_;
}

std::uint64_t Node::as_unsigned() const {
  if (is(Kind::big_integer) && as_bytes().size() == 9 && as_bytes().back() == 0) {
    return load<std::uint64_t>(as_bytes().data());
  }
  if (as_integer() < 0) fail(ErrorKind::mismatch, "expected a count, found {}", bits_);
  return bits_;
}

double Node::as_real() const {
  if (is(Kind::integer)) return static_cast<double>(bits_);
  body_if(is(Kind::real), Kind::real);
  return std::bit_cast<double>(bits_);
}

const std::string& Node::as_text() const {
  return *static_cast<std::string*>(body_if(is(Kind::text), Kind::text));
}
const std::string& Node::as_bytes() const {
  return *static_cast<std::string*>(body_if(is(Kind::bytes) || is(Kind::big_integer), Kind::bytes));
}
const Items& Node::items() const { return *static_cast<Items*>(body_if(has_items(), Kind::list)); }
const Map& Node::map() const { return *static_cast<Map*>(body_if(is(Kind::map), Kind::map)); }
const Object& Node::object() const {
  return *static_cast<Object*>(body_if(is(Kind::object), Kind::object));
}
const Tensor& Node::tensor() const {
  return *static_cast<Tensor*>(body_if(is(Kind::tensor), Kind::tensor));
}
Items& Node::items() { return const_cast<Items&>(std::as_const(*this).items()); }
Map& Node::map() { return const_cast<Map&>(std::as_const(*this).map()); }
Object& Node::object() { return const_cast<Object&>(std::as_const(*this).object()); }
Tensor& Node::tensor() { return const_cast<Tensor&>(std::as_const(*this).tensor()); }

Node Node::target() const {
  const auto& ancestor = *static_cast<Ancestor*>(body_if(is(Kind::cycle), Kind::cycle));
  std::shared_ptr<void> body = ancestor.body.lock();
  return body ? Node(ancestor.kind, std::move(body)) : Node();
}

const Node* Node::find(const Node& key) const {
  if (is(Kind::map)) return map().find(key);
  if (!has_items() || !key.is(Kind::integer)) return nullptr;
  const auto position = static_cast<std::uint64_t>(key.bits_);
  return position < items().size() ? &items()[position] : nullptr;
}

const Node& Node::operator[](const Node& key) const {
  const Node* found = find(key);
  if (!found) fail(ErrorKind::not_found, "no {} in this {}", repr(key), name(kind_));
  return *found;
}

bool Node::operator==(const Node& other) const {
  if (kind_ != other.kind_ || bits_ != other.bits_) return false;
  if (body_ == other.body_) return true;
  if (is(Kind::text)) return as_text() == other.as_text();
  return is_scalar() && as_bytes() == other.as_bytes();
}

Map::Map(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [key, value] : entries) set(key, value);
}

std::size_t Map::position(const Node& key) const {
  if (slots_.empty() || !key.is_scalar()) {
    return std::ranges::find(entries_, key, &Entry::key) - entries_.begin();
  }
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = hash_of(key) & mask; slots_[slot] != 0; slot = (slot + 1) & mask) {
    if (entries_[slots_[slot] - 1].key == key) return slots_[slot] - 1;
  }
  return size();
}

void Map::index(std::size_t entry) {
  if (!entries_[entry].key.is_scalar()) return;
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = hash_of(entries_[entry].key) & mask;
  while (slots_[slot] != 0) slot = (slot + 1) & mask;
  slots_[slot] = static_cast<std::uint32_t>(entry + 1);
}

void Map::reindex() {
  slots_.assign(size() > kUnindexedEntries ? std::bit_ceil(3 * size()) : 0, 0);
  if (slots_.empty()) return;
  for (std::size_t entry = 0; entry < size(); ++entry) index(entry);
}

const Node* Map::find(const Node& key) const {
  const std::size_t found = position(key);
  return found < size() ? &entries_[found].value : nullptr;
}

Node* Map::find(const Node& key) { return const_cast<Node*>(std::as_const(*this).find(key)); }

Node& Map::set(Node key, Node value) {
  if (Node* existing = key.is_scalar() ? find(key) : nullptr) return *existing = std::move(value);
  entries_.push_back({std::move(key), std::move(value)});
  if (2 * size() > slots_.size()) {
    reindex();
  } else {
    index(size() - 1);
  }
  return entries_.back().value;
}

bool Map::erase(const Node& key) {
  const std::size_t found = position(key);
  if (found == size()) return false;
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(found));
  reindex();
  return true;
}

std::uint64_t Tensor::element_count() const {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = checked_product(count, size);
  return count;
}

std::uint64_t Tensor::byte_size() const {
  return ceil_div(checked_product(element_count(), info(dtype).bits), 8);
}

}  // namespace ckpt
