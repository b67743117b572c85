// Deflated entries can only be read from their start, so each is inflated once, when first used.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "formats/zip/archive.h"
#include "io/file.h"

namespace ckpt::formats::zip {

// Keeps one archive's inflated entries: small ones in memory while there is room, the others in
// nameless files, one for each thread at work.
class Inflater {
 public:
  explicit Inflater(io::Path spool_directory) : spool_directory_(std::move(spool_directory)) {}

  // `archive` owns this inflater.
  SourcePtr open(ArchivePtr archive, const Entry& entry);

 private:
  class Inflated;

  struct Result {
    std::mutex mutex;  // Held while inflating.
    std::atomic<bool> is_opened = false, is_done = false;
    std::exception_ptr failure;
    std::string memory;
    const io::File* spool = nullptr;
    std::uint64_t spooled_at = 0;
  };
  struct Spool {
    explicit Spool(const io::Path& directory) : file(io::File::scratch(directory)) {}

    std::mutex mutex;  // Held while appending.
    io::File file;
  };

  const Result& result_for(const Archive& archive, std::size_t number);
  // Returns false if another thread is at it.
  bool try_to_inflate(const Archive& archive, std::size_t number);
  void inflate(const Archive& archive, const Entry& entry, Result& result);
  Spool& locked_spool();

  io::Path spool_directory_;
  std::atomic<std::uint64_t> memory_asked_for_ = 0;
  std::mutex mutex_;
  std::vector<Result> results_;  // By entry.
  std::list<Spool> spools_;
};

// The first `count` bytes, unchecked.
std::string inflate_start(const Archive& archive, const Entry& entry, std::size_t count);

}  // namespace ckpt::formats::zip
