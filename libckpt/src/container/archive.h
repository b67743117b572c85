// Random access to the blobs of a ckz file.
#pragma once

#include <ckpt/checkpoint.h>

#include <memory>

#include "container/index.h"

namespace ckpt::container {

class Archive : public std::enable_shared_from_this<Archive> {
 public:
  struct Chunk {
    std::uint64_t offset = 0;  // Of its record.
    ChunkEntry entry{};
  };
  struct Blob {
    BlobShape shape;
    std::size_t first_chunk = 0;
    std::size_t chunk_count = 0;  // Fewer than it has blocks if some are lost.
    std::optional<BlobEntry> entry{};
  };

  Archive(SourcePtr file, std::string name, bool thorough)
      : file_(std::move(file)), name_(std::move(name)), thorough_(thorough) {}

  // These fill the archive, before anything is read. add_blob() returns the blob's bytes.
  SourcePtr add_blob(const BlobShape& shape, std::span<const Chunk> chunks,
                     const std::optional<BlobEntry>& entry);
  // Opens the base beside `path`. A failure is kept for the reads that need the base.
  void link_base(const BaseLink& link, const std::filesystem::path& path);
  void allow_references() { has_references_ = true; }

  // Throws what link_base() ran into.
  void require_base() const;

 private:
  class BlobSource;

  void decode(std::uint32_t blob, std::uint64_t block, MutableBytes out, Route route) const;
  void read_reference(const Reference& reference, std::uint64_t offset, MutableBytes out) const;

  SourcePtr file_;
  std::string name_;
  bool thorough_;
  bool has_references_ = false;
  std::vector<Blob> blobs_;
  std::vector<Chunk> chunks_;
  std::shared_ptr<const Archive> base_;
  std::optional<Error> base_failure_;
};

// An intact file, opened by its index.
struct OpenArchive {
  std::shared_ptr<Archive> archive;
  Checkpoint checkpoint;
  std::vector<SourcePtr> blobs;
  Hash identity;
};

OpenArchive open_archive(const SourcePtr& file, const std::string& name,
                         const std::filesystem::path& path, bool thorough);

}  // namespace ckpt::container
