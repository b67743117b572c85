#pragma once

#include "codec/block.h"
#include "codec/kernels.h"

namespace ckpt::codec {

inline const Byte* byte_pointer(Bytes bytes) { return reinterpret_cast<const Byte*>(bytes.data()); }
inline Byte* mutable_byte_pointer(MutableBytes bytes) {
  return reinterpret_cast<Byte*>(bytes.data());
}

// Working memory from a stack that belongs to the thread, and so stays in its cache. Keep these
// in local variables, so that they end in the reverse order of their making.
class Scratch {
 public:
  // Room for `size` bytes, at most four blocks, and kSlack more.
  explicit Scratch(std::size_t size);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Byte* data() const { return data_; }
  MutableBytes bytes() const { return {reinterpret_cast<std::byte*>(data_), size_}; }

 private:
  Byte* data_;
  std::size_t size_;
  std::size_t previous_top_;
};

}  // namespace ckpt::codec
