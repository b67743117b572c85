#pragma once

#include <ckpt/checkpoint.h>

namespace ckpt::formats::huggingface {

// Gathers what is known about the files that make up one checkpoint.
class Parts {
 public:
  void add(const Checkpoint& part);

  // Fills in `whole`'s files, size and audit.
  Checkpoint finish(Checkpoint whole, Format format) &&;

 private:
  std::vector<std::filesystem::path> files_;
  std::vector<std::function<void()>> audits_;
  std::uint64_t stored_size_ = 0;
  bool checksummed_ = true;
};

}  // namespace ckpt::formats::huggingface
