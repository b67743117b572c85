// Spreads work on many byte ranges over the cores, in bounded memory.
#pragma once

#include <ckpt/source.h>

#include <functional>
#include <span>
#include <vector>

#include "core/bytes.h"

namespace ckpt::io {

// The size of a ckz chunk, so that no chunk is decoded twice. It also fits the cache.
inline constexpr std::size_t kPieceSize = 128 << 10;

// A range of one item. It starts at a multiple of the piece size.
struct Piece {
  std::size_t item;
  std::uint64_t offset;
  std::size_t size;
};
using Pieces = std::span<const Piece>;

// Cuts items into pieces and groups those, in order, into batches of about four full pieces, so
// that a large item makes many batches and many tiny items make one. An empty item has one empty
// piece.
class Batches {
 public:
  explicit Batches(std::vector<std::uint64_t> sizes, std::size_t piece_size = kPieceSize);

  std::size_t count() const;
  std::uint64_t total_bytes() const { return total_bytes_; }
  // For filling new memory: two threads that fault in the same huge page would both clear it.
  void span_huge_pages();
  // Replaces the contents of `out`.
  void list_pieces(std::size_t batch, std::vector<Piece>& out) const;

 private:
  std::vector<std::uint64_t> sizes_;
  // Where each item starts on a scale that counts bytes and a fixed cost for each item.
  std::vector<std::uint64_t> starts_;
  std::size_t piece_size_, batch_size_;
  std::uint64_t total_bytes_ = 0;
};

std::vector<std::uint64_t> sizes_of(std::span<const SourcePtr> sources);

// How many threads `work` gets: at most the cores that affinity allows, unless it asks for more.
unsigned thread_count(const Work& work);

// In both of these the calling thread takes part. The first exception stops the others and is
// rethrown. `scratch` belongs to the thread and keeps its memory between batches.
void run_batches(const Batches& batches, const Work& work,
                 const std::function<void(Pieces pieces, Buffer& scratch)>& process);

// `produce` fills an empty buffer, on any thread. `consume` gets those buffers one at a time and in
// order, on any thread.
void run_in_order(const Batches& batches, const Work& work,
                  const std::function<void(Pieces pieces, Buffer& out)>& produce,
                  const std::function<void(Pieces pieces, Buffer& out)>& consume);

}  // namespace ckpt::io
