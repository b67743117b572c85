// What a ckz says about itself, at its start and again, whole, at its end.
#pragma once

#include <ckpt/tree.h>

#include <optional>
#include <string>
#include <vector>

#include "container/chunk.h"

namespace ckpt::container {

struct BaseLink {
  std::string name;
  Hash identity;
};

struct Prologue {
  std::string metadata;  // A node table.
  std::optional<BaseLink> base;

  std::string encode() const;
  static Prologue decode(std::string_view payload);
  Map decode_metadata() const;
};

// The entries of these two lists are stored as they lie in memory.
struct BlobEntry {
  Hash digest{};
  Finiteness finiteness = Finiteness::finite;
};
struct ChunkEntry {
  std::uint32_t size = 0;  // Of the record's payload.
  std::uint32_t tag = 0;

  bool operator==(const ChunkEntry&) const = default;
};
static_assert(sizeof(BlobEntry) == 17 && sizeof(ChunkEntry) == 8);

struct Index {
  struct Fragment {
    std::string table;
    std::uint64_t chunks_offset;  // Where the chunks of its new blobs start.
  };

  Prologue prologue;
  std::vector<Fragment> fragments;
  std::vector<BlobEntry> blobs;
  std::vector<ChunkEntry> chunks;

  std::string encode() const;
  static Index decode(std::string_view payload);

  // What files that are predicted from this one know it by.
  Hash identity() const;
};

// The index that the end of a file points to, and its offset. Throws `corrupt`.
std::pair<Index, std::uint64_t> read_index(const Source& file);

// A part of the tree and the keys that lead to its place. No keys means the whole tree.
struct Fragment {
  std::vector<Node> keys;
  Node value;

  // Blobs are numbered by `number_of`, in the order in which they first occur.
  std::string encode(const std::function<std::uint64_t(const Tensor&)>& number_of) const;
  std::string path() const;
  // Puts `value` into `root`, making maps on the way. Throws `mismatch` if the place is taken.
  void place_in(Node& root) const;
};

// Joins fragments into a tree and makes one source for each blob that they bring up.
class TreeBuilder {
 public:
  using MakeSource = std::function<SourcePtr(std::uint32_t blob, const BlobShape& shape)>;

  TreeBuilder() = default;
  // For a file that may have lost fragments. Their blobs, at most this many, are made empty.
  explicit TreeBuilder(std::uint64_t most_lost_blobs) : may_skip_(most_lost_blobs) {}

  const Node& root() const { return root_; }
  Fragment add(std::string_view table, const MakeSource& make_source);
  // The tree, once all fragments are in. Throws `limit` if together they are past one.
  const Node& finish() const;

 private:
  Node root_ = Map();
  std::size_t fragment_count_ = 0;
  std::uint64_t may_skip_ = 0;
  std::vector<SourcePtr> sources_;
};

}  // namespace ckpt::container
