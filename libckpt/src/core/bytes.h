#pragma once

#include <ckpt/source.h>

#include <bit>
#include <cstring>
#include <string>
#include <string_view>

namespace ckpt {

static_assert(std::endian::native == std::endian::little, "libckpt needs a little-endian CPU");

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline MutableBytes mutable_bytes_of(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Little-endian, at any alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}
template <class T>
void append_value(std::string& to, T value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

constexpr std::uint64_t ceil_div(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

// Growable memory that is not zeroed, is aligned for SIMD, and is reused when it shrinks.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size) { resize(size); }

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  MutableBytes bytes() const { return {data(), size_}; }

  // Keeps the contents and returns all `size` bytes.
  MutableBytes resize(std::size_t size);
  // Returns the `count` new bytes at the end.
  MutableBytes extend(std::size_t count) { return resize(size_ + count).last(count); }
  void append(Bytes bytes);
  void clear() { size_ = 0; }

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace ckpt
