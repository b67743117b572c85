// Tensors of a running program, which a save reads and a restore overwrites where they lie.
#pragma once

#include <ckpt/tree.h>

#include <memory>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// Use it as a Tensor's source. Unlike other sources it changes, though never while it is read.
class Live : public Source {
 public:
  struct Place {
    // Of the first element. Off the host it is only compared, never followed.
    void* address = nullptr;
    std::size_t element_size = 1;
    std::vector<Axis> axes{};
    // Empty for host memory; otherwise a name such as "cuda:0".
    std::string device{};
  };

  // Some consecutive elements, as a view: `offset` counts elements from the place's address.
  struct Block {
    std::uint64_t offset = 0;
    std::vector<Axis> axes{};
  };

  // `owner` is kept alive.
  explicit Live(Place place, std::shared_ptr<const void> owner = {});

  const Place& place() const { return place_; }
  std::uint64_t size() const final { return size_; }
  const std::byte* data() const final { return memory(); }
  // All the bytes if they lie in host memory in row-major order, or null.
  std::byte* memory() const { return dense_ ? static_cast<std::byte*>(place_.address) : nullptr; }

  // Overwrites whole elements. Several threads may write different ranges at once.
  void write(std::uint64_t offset, Bytes bytes) const;

 protected:
  // A tensor on a device overrides both, to copy between a block and its elements in row-major
  // order. They are called from several threads at once, and the copy is complete on return.
  virtual void download(const Block& block, MutableBytes out) const;
  virtual void upload(const Block& block, Bytes bytes) const;

 private:
  void fill(std::uint64_t offset, MutableBytes out) const final;

  Place place_;
  std::shared_ptr<const void> owner_;
  std::uint64_t size_;
  bool dense_;
};

// A live tensor over row-major host memory.
Node live_tensor(DType dtype, Shape shape, MutableBytes memory,
                 std::shared_ptr<const void> owner = {});

// A hint for memory that is about to be written for the first time. Faulting it in by small pages
// takes longer than decoding into it.
void prefer_huge_pages(MutableBytes memory);

// A copy of `tree` in which live tensors with the same place, dtype and shape are tied.
Node tie_aliases(const Node& tree);

}  // namespace CKPT_PUBLIC ckpt
