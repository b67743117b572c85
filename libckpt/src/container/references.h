// Finding what each blob of a file can be predicted from.
#pragma once

#include <ckpt/checkpoint.h>

#include <unordered_map>

#include "container/index.h"

namespace ckpt::container {

// A blob that is about to be written.
struct PendingBlob {
  SourcePtr source;
  DType dtype = DType::uint8;
  // Offered to each of its chunks; `reference_source` has the bytes.
  Reference reference{};
  SourcePtr reference_source{};
};

// The earlier checkpoint that a file stores its differences from.
class Base {
 public:
  explicit Base(const std::filesystem::path& wanted);

  const BaseLink& link() const { return link_; }
  // The blob with the base's tensor at `path` as its reference, if that has the same type and size.
  std::optional<PendingBlob> offer(const std::string& path, const PendingBlob& blob) const;

 private:
  struct Entry {
    SourcePtr source;
    DType dtype;
    std::uint32_t number;
  };

  BaseLink link_;
  std::unordered_map<std::string, Entry> by_path_;
};

// A blob's first place in the tree.
struct Place {
  std::string path;
  Shape shape;
};

// Smaller blobs are not predicted from others of their file: finding the pair would cost more time
// than it could save bytes.
inline constexpr std::uint64_t kSmallestPredictedBlob = 8 << 10;

// Pairs master copies and averages with their weights, and equal blobs with each other. The numbers
// of `blobs` are their positions.
void refer_within_file(std::span<PendingBlob> blobs, std::span<const Place> places,
                       const Work& work);

// Prefers the base wherever a sample shows it to be better than what a blob has.
void refer_to_base(std::span<PendingBlob> blobs, std::span<const Place> places, const Base& base,
                   const Work& work);

}  // namespace ckpt::container
