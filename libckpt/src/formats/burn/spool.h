#pragma once

#include <ckpt/source.h>

#include <future>
#include <optional>

#include "core/bytes.h"
#include "io/file.h"

namespace ckpt::formats::burn {

// Takes the bytes of tensors that cannot be read in place, because the file has them deflated or as
// numbers. It keeps them only if it is given a directory, where an empty path means the default.
class Spool {
 public:
  explicit Spool(std::optional<io::Path> directory) : directory_(std::move(directory)) {}

  std::uint64_t size() const { return size_; }
  void append(Bytes bytes);
  // What was appended from `start` on. It can be read after keep() or defer().
  SourcePtr since(std::uint64_t start) const;

  // Returns all the bytes.
  SourcePtr keep();
  // `unpack` makes all the bytes again. It runs once, when the first of them is read.
  void defer(std::function<SourcePtr()> unpack);

 private:
  void flush();

  std::optional<io::Path> directory_;
  std::uint64_t size_ = 0;
  Buffer pending_;
  std::optional<io::File> file_;
  std::shared_ptr<std::shared_future<SourcePtr>> whole_ =
      std::make_shared<std::shared_future<SourcePtr>>();
};

}  // namespace ckpt::formats::burn
