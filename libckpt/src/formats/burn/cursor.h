#pragma once

#include <ckpt/stream.h>

#include <functional>
#include <memory>
#include <string_view>

#include "core/bytes.h"

namespace ckpt::formats::burn {

using Sink = std::function<void(Bytes bytes)>;

// Moves forward through a file, or through its contents if it is gzipped. The views that it returns
// last until it next looks ahead. Asking for more than there is throws `corrupt`.
class Cursor {
 public:
  Cursor(SourcePtr file, bool gzipped);

  std::uint64_t position() const { return window_start_ + used_; }

  // All that is at hand, which is less than `least` bytes only at the end.
  std::string_view peek(std::size_t least) {
    if (window_.size() - used_ < least) refill(least);
    return text_of(window_.bytes().subspan(used_));
  }
  // Past bytes that peek() has shown.
  void advance(std::size_t count) { used_ += count; }

  std::string_view take(std::size_t count) {
    const std::string_view ahead = peek(count);
    if (ahead.size() < count) fail_at_end();
    advance(count);
    return ahead.substr(0, count);
  }
  void copy(std::uint64_t count, const Sink& sink);
  // Steps over the next bytes and returns them unread. Only for a file that is not gzipped.
  SourcePtr cut(std::uint64_t count);

  bool gzipped() const { return inflated_ != nullptr; }
  // Throws if gzip's CRC shows damage anywhere in the file.
  void check_to_end();

  [[noreturn]] void fail_at_end() const;

 private:
  void refill(std::size_t least);
  std::size_t read_more(MutableBytes out);

  SourcePtr file_;
  std::unique_ptr<InputStream> inflated_;
  Buffer window_;
  std::uint64_t window_start_ = 0;
  std::size_t used_ = 0;
};

}  // namespace ckpt::formats::burn
