#include "core/bytes.h"

#include <algorithm>
#include <new>

namespace ckpt {
namespace {

constexpr std::align_val_t kAlignment{64};

}  // namespace

void Buffer::Free::operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }

MutableBytes Buffer::resize(std::size_t size) {
  if (size > capacity_ || !data_) {
    const std::size_t capacity = std::max(size, data_ ? 2 * capacity_ : 0);
    std::unique_ptr<std::byte, Free> grown(
        static_cast<std::byte*>(::operator new(capacity, kAlignment)));
    if (data_) std::memcpy(grown.get(), data(), size_);
    data_ = std::move(grown);
    capacity_ = capacity;
  }
  size_ = size;
  return bytes();
}

void Buffer::append(Bytes bytes) {
  if (!bytes.empty()) std::memcpy(extend(bytes.size()).data(), bytes.data(), bytes.size());
}

}  // namespace ckpt
