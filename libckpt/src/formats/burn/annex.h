// What Burn's formats cannot say is kept in one binary value under a key that Burn skips: a digest
// of the file's names, then a node table of the metadata and, if need be, the whole tree. The table
// refers to tensors by their order in the file, and the digest shows that the order still holds.
#pragma once

#include <ckpt/checkpoint.h>

#include <string>
#include <string_view>
#include <vector>

namespace ckpt::formats::burn {

inline constexpr std::string_view kAnnexKey = "libckpt";

class Annex {
 public:
  // Reader and writer report the same names and the same tensors' bytes, in the order of the file.
  void note_name(std::string_view name);
  void note_bytes(SourcePtr bytes) { stored_.push_back(std::move(bytes)); }
  const std::vector<SourcePtr>& stored() const { return stored_; }

  // Bytes that the tree needs and nobody noted are added to stored(), for the caller to write.
  void describe(const Checkpoint& checkpoint, bool with_tree);
  SourcePtr encode() const;

  // Replaces the metadata, and the tree if `encoded` has one. Returns whether it has.
  bool restore(std::string_view encoded, Checkpoint& checkpoint) const;

 private:
  std::uint64_t digest_ = 0;
  std::vector<SourcePtr> stored_;
  std::string table_;
};

}  // namespace ckpt::formats::burn
