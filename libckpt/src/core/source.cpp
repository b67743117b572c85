#include <ckpt/source.h>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {
namespace {

void require_within(std::uint64_t whole, std::uint64_t offset, std::uint64_t size) {
  if (offset > whole || size > whole - offset) {
    fail(ErrorKind::corrupt, "truncated: {} bytes are needed at offset {}, but the data ends at {}",
         size, offset, whole);
  }
}

class Memory final : public Source {
 public:
  Memory(Bytes bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}

  std::uint64_t size() const override { return bytes_.size(); }
  const std::byte* data() const override { return bytes_.data(); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    std::memcpy(out.data(), bytes_.data() + offset, out.size());
  }

  Bytes bytes_;
  std::shared_ptr<const void> owner_;
};

class Slice final : public Source {
 public:
  Slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  std::uint64_t size() const override { return size_; }
  void check() const override { whole_->check(); }
  bool rereadable() const override { return whole_->rereadable(); }
  const std::byte* data() const override {
    const std::byte* start = whole_->data();
    return start ? start + offset_ : nullptr;
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    whole_->read(offset_ + offset, out);
  }

  SourcePtr whole_;
  std::uint64_t offset_, size_;
};

}  // namespace

void Source::read(std::uint64_t offset, MutableBytes out) const {
  require_within(size(), offset, out.size());
  if (!out.empty()) fill(offset, out);
}

Bytes Source::view(std::uint64_t offset, MutableBytes scratch) const {
  if (const std::byte* start = data()) {
    require_within(size(), offset, scratch.size());
    return {start + offset, scratch.size()};
  }
  read(offset, scratch);
  return scratch;
}

std::string Source::read_all() const {
  std::string bytes(size(), '\0');
  read(0, mutable_bytes_of(bytes));
  return bytes;
}

SourcePtr borrow(Bytes bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<Memory>(bytes, std::move(owner));
}

SourcePtr own(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return borrow(bytes_of(*owner), owner);
}

SourcePtr slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size) {
  require_within(whole->size(), offset, size);
  if (size == whole->size()) return whole;
  return std::make_shared<Slice>(std::move(whole), offset, size);
}

}  // namespace ckpt
