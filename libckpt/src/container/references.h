// Finding what the blobs of a file can be predicted from in its base.
#pragma once

#include <ckpt/checkpoint.h>

#include <unordered_map>

#include "container/index.h"
#include "container/lineup.h"
#include "container/trial.h"

namespace ckpt::container {

// The earlier checkpoint that a file stores its differences from.
class Base {
 public:
  explicit Base(const std::filesystem::path& wanted);

  const BaseLink& link() const { return link_; }
  // Prefers the base wherever a sample shows it to be better than what a blob has.
  void refer_to(std::span<PendingBlob> blobs, std::span<const std::string> paths, const Work& work);

 private:
  // A glimpse costs a whole chunk, so it is taken only once somebody searches the group.
  struct Group {
    std::vector<Likeness*> unseen;
    Lineup lineup;
  };

  // The tensor at the same path or else, since wrappers and adapters rename them, one that is like
  // the blob.
  const Likeness* counterpart(const PendingBlob& blob, const std::string& path, const Work& work);
  // The blob with `entry` as its reference, if their types and sizes fit.
  std::optional<PendingBlob> offer(const Likeness* entry, const PendingBlob& blob) const;

  BaseLink link_;
  std::vector<SourcePtr> blobs_;
  std::unordered_map<std::string, Likeness> by_path_;
  std::unordered_map<std::uint64_t, Group> groups_;  // By element count.
};

}  // namespace ckpt::container
