#pragma once

#include <ckpt/dtype.h>
#include <ckpt/error.h>
#include <ckpt/source.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace CKPT_PUBLIC ckpt {

class Map;
struct Object;
struct Tensor;

enum class Kind : std::uint8_t {
  null,
  boolean,
  integer,      // Fits std::int64_t.
  big_integer,  // Does not.
  real,
  text,
  bytes,
  list,
  tuple,
  set,
  map,
  object,
  tensor,
  cycle,  // Refers back to a node that contains it. Walks treat it as a leaf.
};

std::string_view name(Kind kind);

// A value in a checkpoint. As in Python, copying a container or tensor node gives a second handle
// on the same thing. Asking for the wrong kind throws `mismatch`.
class Node {
 public:
  Node() = default;
  template <std::integral T>
  Node(T value) {
    if constexpr (std::same_as<T, bool>) {
      kind_ = Kind::boolean;
      bits_ = value ? 1 : 0;
    } else if constexpr (std::is_unsigned_v<T>) {
      *this = from_unsigned(value);
    } else {
      kind_ = Kind::integer;
      bits_ = std::int64_t{value};
    }
  }
  Node(double value);
  Node(std::string text);
  Node(std::string_view text) : Node(std::string(text)) {}
  Node(const char* text) : Node(std::string(text)) {}
  Node(Map map);
  Node(Object object);
  // Throws `mismatch` if the source's size does not fit the dtype and shape.
  Node(Tensor tensor);

  static Node bytes(std::string bytes);
  // From little-endian two's complement. The result is Kind::integer if it fits.
  static Node big_integer(std::string bytes);
  static Node list(std::vector<Node> items = {});
  static Node tuple(std::vector<Node> items = {});
  static Node set(std::vector<Node> items = {});
  static Node cycle(const Node& ancestor);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_scalar() const { return kind_ <= Kind::bytes; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::set; }

  bool as_bool() const;
  std::int64_t as_integer() const;
  std::uint64_t as_unsigned() const;
  double as_real() const;  // Integers too.
  const std::string& as_text() const;
  const std::string& as_bytes() const;  // A big integer's too.
  const std::vector<Node>& items() const;
  std::vector<Node>& items();
  const Map& map() const;
  Map& map();
  const Object& object() const;
  Object& object();
  const Tensor& tensor() const;
  Tensor& tensor();
  // What a cycle refers to, or null once nothing else holds that node.
  Node target() const;

  // A map's value or a sequence's item. find() gives null, and [] throws `not_found`, without one.
  const Node* find(const Node& key) const;
  const Node& operator[](const Node& key) const;

  // Equal for two handles on one thing; null for the scalars that are held by value.
  const void* identity() const { return body_.get(); }
  // Scalars compare by kind and value (floats by their bits), everything else by identity.
  bool operator==(const Node& other) const;

 private:
  Node(Kind kind, std::shared_ptr<void> body) : kind_(kind), body_(std::move(body)) {}
  static Node from_unsigned(std::uint64_t value);
  void* body_if(bool fits, Kind expected) const;

  Kind kind_ = Kind::null;
  std::int64_t bits_ = 0;
  std::shared_ptr<void> body_;
};

// Entries in the order of their insertion. Scalar keys are found in constant time.
class Map {
 public:
  struct Entry {
    Node key;  // Change values freely, but not scalar keys.
    Node value;
  };

  Map() = default;
  Map(std::initializer_list<Entry> entries);

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

  const Node* find(const Node& key) const;
  Node* find(const Node& key);
  // Replaces the value of an equal scalar key, or appends an entry.
  Node& set(Node key, Node value);
  // Takes time in proportion to size().
  bool erase(const Node& key);

  // Null for a plain dict. For a subclass, the Object that makes it, without the entries: a state
  // dict has collections.OrderedDict here, with `_metadata` in its state.
  Node type;

 private:
  std::size_t position(const Node& key) const;
  void index(std::size_t entry);
  void reindex();

  std::vector<Entry> entries_;
  std::vector<std::uint32_t> slots_;
};

// A Python value, kept as the recipe that would make it. libckpt never follows the recipe.
struct Object {
  enum class Form : std::uint8_t {
    reference,  // module.name itself: a class, a function, torch.float32
    call,       // module.name(*arguments)
    instance,   // module.name.__new__(module.name, *arguments, **keywords)
  };

  Form form = Form::reference;
  std::string module{};
  std::string name{};
  Node callable{};   // Stands for module.name where the callable is itself a computed value.
  Node arguments{};  // A tuple; null for a reference.
  Node keywords{};   // A map or null.
  Node state{};      // What __setstate__ would get, or null.
  std::vector<Node> items{};  // What would be appended.
};

using Shape = std::vector<std::uint64_t>;

struct Tensor {
  DType dtype = DType::float32;
  Shape shape{};
  // The elements in row-major order. Tied tensors share one source; meta tensors have none.
  SourcePtr source{};
  // Null, or a map whose keys docs/format.md lists: "parameter", "requires_grad", "numpy", ...
  Node attributes{};

  // Both throw `limit` if the figure does not fit 63 bits.
  std::uint64_t element_count() const;
  std::uint64_t byte_size() const;
};

// A short rendering in Python's notation, cut at about `width` characters. It is not escaped for
// a terminal: see printable().
std::string repr(const Node& node, std::size_t width = 80);

}  // namespace CKPT_PUBLIC ckpt
