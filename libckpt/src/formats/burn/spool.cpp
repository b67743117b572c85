#include "formats/burn/spool.h"

namespace ckpt::formats::burn {
namespace {

constexpr std::size_t kKeptInMemory = 16 << 20;
constexpr std::size_t kSmallestWrite = 64 << 10;

class SpooledRange final : public Source {
 public:
  SpooledRange(std::shared_ptr<const std::shared_future<SourcePtr>> whole, std::uint64_t offset,
               std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  std::uint64_t size() const override { return size_; }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    // Each thread must wait on a copy of its own.
    std::shared_future(*whole_).get()->read(offset_ + offset, out);
  }

  std::shared_ptr<const std::shared_future<SourcePtr>> whole_;
  std::uint64_t offset_, size_;
};

}  // namespace

void Spool::append(Bytes bytes) {
  size_ += bytes.size();
  if (!directory_) return;
  if (!file_ && size_ > kKeptInMemory) file_ = io::File::scratch(*directory_);
  if (file_ && pending_.size() + bytes.size() >= kSmallestWrite) {
    flush();
    file_->write(bytes);
  } else {
    pending_.append(bytes);
  }
}

void Spool::flush() {
  file_->write(pending_.bytes());
  pending_.clear();
}

SourcePtr Spool::since(std::uint64_t start) const {
  return std::make_shared<SpooledRange>(whole_, start, size_ - start);
}

SourcePtr Spool::keep() {
  SourcePtr bytes;
  if (file_) {
    flush();
    bytes = io::file_source(std::move(*file_));
  } else {
    const auto memory = std::make_shared<const Buffer>(std::move(pending_));
    bytes = borrow(memory->bytes(), memory);
  }
  std::promise<SourcePtr> ready;
  ready.set_value(bytes);
  *whole_ = ready.get_future();
  return bytes;
}

void Spool::defer(std::function<SourcePtr()> unpack) {
  *whole_ = std::async(std::launch::deferred, std::move(unpack));
}

}  // namespace ckpt::formats::burn
