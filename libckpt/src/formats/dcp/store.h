#pragma once

#include <ckpt/checkpoint.h>

#include <map>

#include "formats/dcp/plan.h"

namespace ckpt::formats::dcp {

// Finds chunks in the files of a directory, opening each file once.
class Store {
 public:
  // Keeps `whole`'s files, stored size and `checksummed` up to date.
  Store(const std::filesystem::path& directory, const OpenOptions& options, Checkpoint& whole)
      : directory_(directory), options_(options), whole_(whole) {}

  SourcePtr file(const std::string& name);
  Checkpoint open_part(const Chunk& chunk);
  Node value_of(const Chunk& chunk);
  SourcePtr shard_of(const Chunk& chunk, DType dtype);

  // For all that was opened.
  std::function<void()> take_audit();

 private:
  struct File;
  class SavedShard;

  const std::shared_ptr<const File>& open_file(const std::string& name);

  const std::filesystem::path& directory_;
  const OpenOptions& options_;
  Checkpoint& whole_;
  std::map<std::string, std::shared_ptr<const File>> files_;
  std::map<std::pair<std::string, std::uint64_t>, Node> roots_;
  std::vector<std::function<void()>> audits_;
  bool has_opened_a_shard_ = false;
};

}  // namespace ckpt::formats::dcp
