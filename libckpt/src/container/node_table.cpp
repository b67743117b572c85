#include "container/node_table.h"

#include <memory_resource>
#include <unordered_map>

#include "container/message_pack.h"
#include "core/fail.h"
#include "core/graph.h"
#include "core/limits.h"

namespace ckpt::container {
namespace {

enum class Tag : std::uint8_t { scalar, list, tuple, set, map, object, tensor };

constexpr std::int8_t kBigIntegerExtension = 1;
// Longer strings get a row, so that sharing one does not repeat it.
constexpr std::size_t kLongestInlineString = 256;
constexpr std::size_t kObjectFields = 8;  // Before its items, counting the tag.
constexpr std::size_t kTensorFields = 5;

bool needs_row(const Node& node) {
  if (!node.is_scalar()) return true;
  if (!node.identity()) return false;
  return (node.is(Kind::text) ? node.as_text() : node.as_bytes()).size() > kLongestInlineString;
}

// Rows are numbered depth first, so that tensors are numbered in the order of the tree.
class TableEncoder {
 public:
  explicit TableEncoder(const BlobNumbering& number_of) : number_of_(number_of) {}

  std::string encode(const Node& root) {
    require_within_limits(root);
    collect(root, 0);
    out_.array(rows_.size() + 1);
    pack_cell(root);
    for (const Node& row : rows_) pack_row(row);
    return out_.take();
  }

 private:
  void collect(const Node& node, std::size_t depth) {
    if (node.is(Kind::cycle)) {
      collect(node.target(), depth);
      return;
    }
    if (!needs_row(node) || !numbers_.try_emplace(node.identity(), rows_.size() + 1).second) return;
    require_depth(depth);
    rows_.push_back(node);
    for_each_edge(node, [&](const Node& edge) { collect(edge, depth + 1); });
  }

  void pack_scalar(const Node& node) {
    switch (node.kind()) {
      case Kind::boolean: out_.boolean(node.as_bool()); break;
      case Kind::integer: out_.integer(node.as_integer()); break;
      case Kind::big_integer: out_.extension(kBigIntegerExtension, node.as_bytes()); break;
      case Kind::real: out_.real(node.as_real()); break;
      case Kind::text: out_.text(node.as_text()); break;
      case Kind::bytes: out_.binary(node.as_bytes()); break;
      default: out_.nil();
    }
  }

  void pack_cell(const Node& node) {
    if (node.is(Kind::cycle)) {
      pack_cell(node.target());
    } else if (needs_row(node)) {
      out_.array(1).count(numbers_.at(node.identity()));
    } else {
      pack_scalar(node);
    }
  }

  Packer& begin_row(Tag tag, std::size_t size) {
    return out_.array(size).count(static_cast<std::uint64_t>(tag));
  }

  void pack_row(const Node& node) {
    switch (node.kind()) {
      case Kind::list: begin_row(Tag::list, 1 + node.items().size()); break;
      case Kind::tuple: begin_row(Tag::tuple, 1 + node.items().size()); break;
      case Kind::set: begin_row(Tag::set, 1 + node.items().size()); break;
      case Kind::map: begin_row(Tag::map, 2 + 2 * node.map().size()); break;
      case Kind::object:
        begin_row(Tag::object, kObjectFields + node.object().items.size())
            .count(static_cast<std::uint64_t>(node.object().form))
            .text(node.object().module)
            .text(node.object().name);
        break;
      case Kind::tensor: begin_tensor(node.tensor()); break;
      default: begin_row(Tag::scalar, 2); pack_scalar(node);
    }
    for_each_edge(node, [&](const Node& edge) { pack_cell(edge); });
  }

  void begin_tensor(const Tensor& tensor) {
    begin_row(Tag::tensor, kTensorFields).text(name(tensor.dtype)).array(tensor.shape.size());
    for (const std::uint64_t size : tensor.shape) out_.count(size);
    if (!tensor.source) {
      out_.nil();
      return;
    }
    if (!number_of_) fail(ErrorKind::mismatch, "metadata cannot hold tensors");
    if (tensor.source->size() != tensor.byte_size()) {
      fail(ErrorKind::mismatch, "a tensor's bytes no longer fit its dtype and shape");
    }
    out_.count(number_of_(tensor));
  }

  const BlobNumbering& number_of_;
  std::vector<Node> rows_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const void*, std::size_t> numbers_{&arena_};
  Packer out_;
};

Node scalar_of(const Value& value) {
  switch (value.type) {
    case MSGPACK_OBJECT_NIL: return {};
    case MSGPACK_OBJECT_BOOLEAN: return value.via.boolean;
    case MSGPACK_OBJECT_POSITIVE_INTEGER: return value.via.u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER: return value.via.i64;
    case MSGPACK_OBJECT_FLOAT64: return value.via.f64;
    case MSGPACK_OBJECT_STR: return text_of(value);
    case MSGPACK_OBJECT_BIN: return Node::bytes(std::string(binary_of(value)));
    case MSGPACK_OBJECT_EXT:
      if (value.via.ext.type != kBigIntegerExtension) break;
      return Node::big_integer({value.via.ext.ptr, value.via.ext.size});
    default: break;
  }
  fail(ErrorKind::corrupt, "the tree holds a value of no known type");
}

// Makes every row's node first and links them afterwards, since a row may refer to any other.
class TableDecoder {
 public:
  explicit TableDecoder(const BlobLookup& source_of) : source_of_(source_of) {}

  Node decode(std::span<const Value> table) {
    nodes_.reserve(table.size());
    for (const Value& row : table.subspan(1)) nodes_.push_back(graph_.add(make(array_of(row, 1))));
    for (std::size_t i = 0; i < nodes_.size(); ++i) link(nodes_[i], array_of(table[i + 1]));
    return graph_.seal(cell(table[0]));
  }

 private:
  Node cell(const Value& value) const {
    if (value.type != MSGPACK_OBJECT_ARRAY) return scalar_of(value);
    const std::uint64_t row = count_of(array_of(value, 1)[0]);
    if (row == 0 || row > nodes_.size()) fail(ErrorKind::corrupt, "the tree has no row {}", row);
    return nodes_[row - 1];
  }

  Node make(std::span<const Value> row) const {
    const std::uint64_t tag = count_of(row[0]);
    const auto is = [&](Tag known) { return tag == static_cast<std::uint64_t>(known); };
    if (is(Tag::tensor) && row.size() == kTensorFields) return make_tensor(row);
    if (is(Tag::list)) return Node::list();
    if (is(Tag::tuple)) return Node::tuple();
    if (is(Tag::set)) return Node::set();
    if (is(Tag::map) && row.size() % 2 == 0) return Map();
    if (is(Tag::scalar) && row.size() == 2) return scalar_of(row[1]);
    if (is(Tag::object) && row.size() >= kObjectFields &&
        count_of(row[1]) <= static_cast<std::uint64_t>(Object::Form::instance)) {
      return Object{.form = static_cast<Object::Form>(count_of(row[1])),
                    .module = std::string(text_of(row[2])),
                    .name = std::string(text_of(row[3]))};
    }
    fail(ErrorKind::corrupt, "the tree holds a malformed node (tag {})", tag);
  }

  Node make_tensor(std::span<const Value> row) const {
    const std::optional<DType> dtype = dtype_named(text_of(row[1]));
    if (!dtype) {
      fail(ErrorKind::unsupported, "unknown dtype {}; a newer libckpt may read it",
           repr(text_of(row[1])));
    }
    Tensor tensor{.dtype = *dtype};
    for (const Value& size : array_of(row[2])) tensor.shape.push_back(count_of(size));
    if (row[3].type != MSGPACK_OBJECT_NIL) {
      if (!source_of_) fail(ErrorKind::corrupt, "the metadata holds a tensor");
      tensor.source = source_of_(count_of(row[3]), tensor);
    }
    return expecting_structure("the tree", [&] { return Node(std::move(tensor)); });
  }

  void link(Node& node, std::span<const Value> row) const {
    if (node.is(Kind::map)) {
      node.map().type = cell(row[1]);
      for (std::size_t i = 2; i < row.size(); i += 2)
        node.map().set(cell(row[i]), cell(row[i + 1]));
      if (2 + 2 * node.map().size() != row.size()) fail(ErrorKind::corrupt, "a map repeats a key");
      return;
    }
    // Each of the other rows ends with its node's edges, in order.
    std::size_t next = 4;
    if (node.has_items()) {
      node.items().resize(row.size() - 1);
      next = 1;
    } else if (node.is(Kind::object)) {
      node.object().items.resize(row.size() - kObjectFields);
    }
    for_each_edge(node, [&](Node& edge) { edge = cell(row[next++]); });
  }

  const BlobLookup& source_of_;
  Graph graph_;
  std::vector<Node> nodes_;
};

}  // namespace

std::string encode_tree(const Node& root, const BlobNumbering& number_of) {
  return TableEncoder(number_of).encode(root);
}

Node decode_tree(std::string_view table, const BlobLookup& source_of) {
  const Unpacked unpacked(table);
  return TableDecoder(source_of).decode(array_of(unpacked.value(), 1));
}

}  // namespace ckpt::container
