// A chunk: one block of one blob, coded, as the payload of a record. A blob is the bytes of a
// tensor and of all that are tied to it.
#pragma once

#include <functional>

#include "codec/prediction.h"
#include "container/records.h"

namespace ckpt::container {

using codec::kBlockSize;
using codec::Predictor;

// What a chunk is predicted from: the matching part of another blob.
struct Reference {
  Predictor predictor = Predictor::none;
  bool in_base = false;
  std::uint32_t blob = 0;
};

struct ChunkHeader {
  std::uint32_t blob = 0;
  std::uint32_t block = 0;
  Hash hash{};  // Of the decoded block.
  Reference reference{};

  // Removes the header from the front of `payload`. Throws `corrupt`.
  static ChunkHeader take(Bytes& payload);
};

inline constexpr std::size_t kLargestChunk = kBlockSize + 64;

struct BlobShape {
  DType dtype = DType::uint8;  // Of the first tensor that uses it.
  std::uint64_t size = 0;

  std::uint64_t block_count() const { return ceil_div(size, kBlockSize); }
  std::size_t block_size(std::uint64_t block) const {
    return std::min<std::uint64_t>(kBlockSize, size - block * kBlockSize);
  }
};

// The first bytes of a block's hash, which the index repeats so that a chunk of another file is
// noticed even in the right place.
inline std::uint32_t tag_of(const Hash& hash) { return load<std::uint32_t>(hash.data()); }

// Appends a prepared record. `header.reference` is on offer, and `reference` holds its bytes. The
// hash is filled in here.
Finiteness encode_chunk(ChunkHeader header, DType dtype, Bytes block, Bytes reference, Buffer& out);

// Reads the given range of a reference's blob.
using ReadReference = std::function<void(const Reference&, std::uint64_t offset, MutableBytes out)>;

// Whether to write through the CPU's caches, or past them.
enum class Route : std::uint8_t { cached, uncached };

// `coded` is what follows the header, and is followed by codec::kSlack readable bytes. Throws
// `corrupt` unless the block has the hash in the header.
void decode_chunk(const ChunkHeader& header, DType dtype, Bytes coded,
                  const ReadReference& read_reference, MutableBytes block,
                  Route route = Route::cached);

// The bytes of a blob, from whole blocks. Each thread keeps the last block that it needed only part
// of, so that small reads do not each decode one.
class BlockSource : public Source {
 public:
  explicit BlockSource(const BlobShape& shape);

  std::uint64_t size() const final { return shape_.size; }

 protected:
  virtual void decode(std::uint64_t block, MutableBytes out) const = 0;
  // Called when `count` bytes of the block have been handed out.
  virtual void delivered(std::uint64_t /*block*/, std::size_t /*count*/) const {}

 private:
  void fill(std::uint64_t offset, MutableBytes out) const final;
  void fill_part(std::uint64_t block, std::size_t within, MutableBytes out) const;

  BlobShape shape_;
  std::uint64_t id_;
};

}  // namespace ckpt::container
