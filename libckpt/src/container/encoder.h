#pragma once

#include <ckpt/checkpoint.h>

#include <memory>

#include "container/references.h"

namespace ckpt::container {

// Writes a ckz front to back: the prologue, fragments each followed by their blobs, the index.
class Encoder {
 public:
  // Nothing is written before the first fragment.
  Encoder(OutputStream& output, const Map& metadata, const SaveOptions& options);

  // The whole tree at once, which lets its tensors be predicted from each other.
  void add_whole(const Node& root);
  void add(const Fragment& fragment);
  // Writes a fragment that is one tensor, without its bytes. They follow through add_blocks(), in
  // whole blocks except for the last.
  void announce(const Fragment& fragment);
  void add_blocks(Bytes bytes);
  // Does not commit.
  void finish();

 private:
  struct Numbered {
    std::weak_ptr<const Source> source;  // Tells a new source at a reused address from the old.
    std::uint32_t number;
  };

  std::string take_fragment(const Fragment& fragment, bool whole);
  std::vector<std::string> paths_in(const Fragment& fragment) const;
  void begin(const Features& features);
  void write_table(std::string table);
  void write_pending();
  void write_chunks(std::vector<std::uint64_t> sizes,
                    const std::function<Bytes(std::size_t, std::uint64_t, MutableBytes)>& view,
                    std::uint64_t start);
  void note_chunk(Bytes& records, Finiteness finiteness);

  OutputStream& output_;
  Work work_;
  std::optional<Base> base_;
  std::optional<RecordWriter> records_;
  Index index_;
  std::unordered_map<const Source*, Numbered> numbers_;

  // The new blobs of the latest fragment, of which the first has the number `first_pending_`.
  std::vector<PendingBlob> pending_;
  std::uint32_t first_pending_ = 0;
  std::uint64_t announced_offset_ = 0;
  // Those of the blob being written.
  Buffer block_hashes_;
};

}  // namespace ckpt::container
