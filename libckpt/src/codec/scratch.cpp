#include "codec/scratch.h"

#include <sanitizer/asan_interface.h>

namespace ckpt::codec {
namespace {

constexpr std::size_t kSegmentSize = 8 * kBlockSize;

struct Stack {
  std::vector<Buffer> segments;
  std::size_t top = 0;  // Counts through all segments.
};

thread_local Stack stack;

}  // namespace

Scratch::Scratch(std::size_t size) : size_(size), previous_top_(stack.top) {
  // With a gap to the next, in which AddressSanitizer catches overruns.
  const std::size_t needed = ((size + kSlack) / kCacheLine + 1) * kCacheLine;
  std::size_t start = stack.top;
  if (start % kSegmentSize + needed > kSegmentSize) start += kSegmentSize - start % kSegmentSize;
  if (start / kSegmentSize == stack.segments.size()) {
    stack.segments.emplace_back(kSegmentSize);
    ASAN_POISON_MEMORY_REGION(stack.segments.back().data(), kSegmentSize);
  }
  data_ = mutable_byte_pointer(stack.segments[start / kSegmentSize].bytes()) + start % kSegmentSize;
  stack.top = start + needed;
  ASAN_UNPOISON_MEMORY_REGION(data_, size_ + kSlack);
}

Scratch::~Scratch() {
  ASAN_POISON_MEMORY_REGION(data_, size_ + kSlack);
  stack.top = previous_top_;
}

}  // namespace ckpt::codec
