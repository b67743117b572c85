// Reading a ckz from a stream, as it arrives.
#pragma once

#include <ckpt/checkpoint.h>

#include <map>
#include <memory>
#include <mutex>

#include "container/index.h"
#include "io/file.h"

namespace ckpt::container {

// The blobs' sources may be read from several threads and in any order, each byte once. Chunks that
// have to be passed over wait in memory, and in a spool file when there are many.
class Sequence : public std::enable_shared_from_this<Sequence> {
 public:
  // Reads up to the first fragment. The file must have no references.
  Sequence(std::unique_ptr<InputStream> input, io::Path spool_directory);

  const std::string& name() const { return name_; }
  const Map& metadata() const { return metadata_; }

  // Passes over any chunks that are left and adds the next fragment to `tree`. At the end, checks
  // the index and returns nothing.
  std::optional<Fragment> next_fragment(TreeBuilder& tree);
  // The blobs before this one will not be read any more.
  void forget_before(std::uint32_t blob);

  static std::uint32_t number_of(const Source& blob);

 private:
  class BlobSource;
  using Key = std::pair<std::uint32_t, std::uint32_t>;  // Blob and block.

  struct Waiting {
    std::shared_ptr<const Buffer> payload;  // Null if it is in the spool.
    std::uint64_t spool_offset = 0;
    std::uint32_t size = 0;
    std::size_t undelivered = 0;
  };

  void read(MutableBytes out);
  RecordHeader read_header();
  std::string read_payload(const RecordHeader& header);
  void read_chunk(const Key& wanted);
  bool chunks_are_due();
  void check_end(const std::string& index, std::uint64_t index_offset);
  std::shared_ptr<const Buffer> fetch(const Key& key);
  void release(const Key& key, std::size_t count);
  template <class Action>
  auto exclusively(const Action& action);

  std::unique_ptr<InputStream> input_;
  std::string name_;
  io::Path spool_directory_;
  Map metadata_;

  std::mutex mutex_;
  std::exception_ptr failure_;
  Buffer ahead_;
  std::size_t ahead_used_ = 0;
  std::uint64_t offset_ = 0;
  bool ended_ = false;

  std::vector<BlobShape> shapes_;
  std::vector<ChunkEntry> chunks_;
  Key due_{0, 0};
  std::uint32_t first_wanted_ = 0;
  std::map<Key, Waiting> waiting_;
  std::size_t waiting_in_memory_ = 0;
  std::optional<io::File> spool_;
  std::uint64_t spool_size_ = 0;
};

}  // namespace ckpt::container
