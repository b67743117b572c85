#include "container/index.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "codec/hash.h"
#include "container/message_pack.h"
#include "container/node_table.h"
#include "core/fail.h"
#include "core/graph.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kMostKeys = 64;

template <class Entry>
std::string_view as_stored(const std::vector<Entry>& entries) {
  return ckpt::text_of(std::as_bytes(std::span(entries)));
}

template <class Entry>
std::vector<Entry> entries_of(const Value& value) {
  const std::string_view stored = binary_of(value);
  if (stored.size() % sizeof(Entry) != 0) fail(ErrorKind::corrupt, "its index is malformed");
  std::vector<Entry> entries(stored.size() / sizeof(Entry));
  std::ranges::copy(bytes_of(stored), std::as_writable_bytes(std::span(entries)).begin());
  return entries;
}

void pack_prologue(Packer& out, const Prologue& prologue, std::size_t other_fields) {
  out.map(other_fields + (prologue.base ? 2 : 1)).text("metadata").binary(prologue.metadata);
  if (!prologue.base) return;
  out.text("base")
      .array(2)
      .text(prologue.base->name)
      .binary(ckpt::text_of(prologue.base->identity));
}

Prologue unpack_prologue(const Value& map) {
  Prologue prologue{.metadata = std::string(binary_of(field(map, "metadata")))};
  if (const Value* base = find_field(map, "base")) {
    const std::span<const Value> parts = array_of(*base, 2);
    const std::string_view identity = binary_of(parts[1]);
    if (identity.size() != sizeof(Hash)) fail(ErrorKind::corrupt, "its base's hash is malformed");
    prologue.base = {std::string(text_of(parts[0])), load<Hash>(identity.data())};
  }
  return prologue;
}

}  // namespace

std::string Prologue::encode() const {
  Packer out;
  pack_prologue(out, *this, 0);
  return out.take();
}

Prologue Prologue::decode(std::string_view payload) {
  return unpack_prologue(Unpacked(payload).value());
}

Map Prologue::decode_metadata() const {
  return expecting_structure("its metadata", [&] { return Map(decode_tree(metadata).map()); });
}

std::string Index::encode() const {
  Packer out;
  pack_prologue(out, prologue, 3);
  out.text("fragments").array(fragments.size());
  for (const auto& [table, offset] : fragments) out.array(2).binary(table).count(offset);
  out.text("blobs").binary(as_stored(blobs)).text("chunks").binary(as_stored(chunks));
  return out.take();
}

Index Index::decode(std::string_view payload) {
  const Unpacked unpacked(payload);
  const Value& map = unpacked.value();
  Index index{.prologue = unpack_prologue(map),
              .blobs = entries_of<BlobEntry>(field(map, "blobs")),
              .chunks = entries_of<ChunkEntry>(field(map, "chunks"))};
  for (const Value& fragment : array_of(field(map, "fragments"))) {
    const std::span<const Value> parts = array_of(fragment, 2);
    index.fragments.push_back({std::string(binary_of(parts[0])), count_of(parts[1])});
  }
  for (const BlobEntry& blob : index.blobs) {
    if (blob.finiteness > Finiteness::has_nan) fail(ErrorKind::corrupt, "its index is malformed");
  }
  return index;
}

Hash Index::identity() const { return codec::hash128(bytes_of(as_stored(blobs))); }

std::pair<Index, std::uint64_t> read_index(const Source& file) {
  if (!has_ending(file)) {
    fail(
        ErrorKind::corrupt,
        "is truncated, or its end is damaged; `ckpt recover` can save the tensors that are intact");
  }
  const Record end = read_record(file, file.size() - kEndRecordSize);
  if (end.payload.size() != 8) fail(ErrorKind::corrupt, "its end record is malformed");
  const auto offset = load<std::uint64_t>(end.payload.data());
  const Record index = read_record(file, offset);
  if (index.type != RecordType::index || index.end != file.size() - kEndRecordSize) {
    fail(ErrorKind::corrupt, "its end does not point to its index");
  }
  return {Index::decode(index.payload), offset};
}

std::string Fragment::encode(const std::function<std::uint64_t(const Tensor&)>& number_of) const {
  return encode_tree(Node::tuple({Node::tuple(keys), value}), number_of);
}

std::string Fragment::path() const {
  std::string joined;
  for (const Node& key : keys) joined = join_path(joined, children(Map{{key, {}}}).front().name);
  return joined;
}

void Fragment::place_in(Node& root) const {
  if (keys.size() > kMostKeys) fail(ErrorKind::mismatch, "a place has at most {} keys", kMostKeys);
  if (!std::ranges::all_of(keys, &Node::is_scalar))
    fail(ErrorKind::mismatch, "keys must be scalars");
  const auto taken = [&] {
    fail(ErrorKind::mismatch, "the place {} is taken", repr(Node::tuple(keys)));
  };
  if (keys.empty()) {
    if (!root.is(Kind::map) || !root.map().empty()) taken();
    root = value;
    return;
  }
  Node parent = root;
  for (const Node& key : std::span(keys).first(keys.size() - 1)) {
    if (!parent.is(Kind::map)) taken();
    const Node* child = parent.find(key);
    parent = Node(child ? *child : parent.map().set(key, Map()));
  }
  if (!parent.is(Kind::map) || parent.find(keys.back())) taken();
  parent.map().set(keys.back(), value);
}

Fragment TreeBuilder::add(std::string_view table, const MakeSource& make_source) {
  const Node pair = decode_tree(table, [&](std::uint64_t blob, const Tensor& tensor) {
    if (blob > sources_.size() + may_skip_) fail(ErrorKind::corrupt, "its tree skips a blob");
    for (; sources_.size() < blob; --may_skip_) {
      sources_.push_back(make_source(sources_.size(), {DType::uint8, 0}));
    }
    if (blob == sources_.size()) {
      sources_.push_back(make_source(blob, {tensor.dtype, tensor.byte_size()}));
    }
    return sources_[blob];
  });
  return expecting_structure("its tree", [&] {
    Fragment fragment{pair[0].items(), pair[1]};
    fragment.place_in(root_);
    // Early, for those who walk each fragment, but seldom enough to stay linear.
    if (std::has_single_bit(++fragment_count_)) finish();
    return fragment;
  });
}

const Node& TreeBuilder::finish() const {
  if (fragment_count_ > 1) require_within_limits(root_);
  return root_;
}

}  // namespace ckpt::container
