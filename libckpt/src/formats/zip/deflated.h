// Deflated entries can only be read from their start, so each is inflated once, when first used.
#pragma once

#include <atomic>
#include <mutex>

#include "formats/zip/archive.h"
#include "io/file.h"

namespace ckpt::formats::zip {

// Keeps one archive's inflated entries: small ones in memory while there is room, the others in one
// nameless file.
class Inflater {
 public:
  explicit Inflater(io::Path spool_directory) : spool_directory_(std::move(spool_directory)) {}

  // `archive` owns this inflater.
  SourcePtr open(ArchivePtr archive, const Entry& entry);

 private:
  class Inflated;

  bool reserve_memory(std::uint64_t size);
  // Returns where in the spool the entry's bytes start.
  std::uint64_t spool(const Archive& archive, const Entry& entry);

  io::Path spool_directory_;
  std::atomic<std::uint64_t> memory_asked_for_ = 0;
  std::mutex mutex_;
  std::optional<io::File> spool_;
};

// The first `count` bytes, unchecked.
std::string inflate_start(const Archive& archive, const Entry& entry, std::size_t count);

}  // namespace ckpt::formats::zip
