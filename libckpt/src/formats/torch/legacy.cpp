#include "formats/torch/legacy.h"

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/torch/dialect.h"
#include "formats/torch/modules.h"
#include "formats/torch/names.h"

namespace ckpt::formats::torch {
namespace {

constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
constexpr std::string_view kMagicInProtocol1 = "L119547037146038801333356L\n.";
// Before the magic number come PROTO and, from protocol 4 on, FRAME.
constexpr std::size_t kProtocolSize = 2, kFrameSize = 9;
constexpr std::int64_t kVersion = 1001;

// Where a storage lies is known only after the pickle that makes tensors of it.
class Storage final : public Source {
 public:
  Storage(SourcePtr file, std::uint64_t size, std::uint64_t unit)
      : file_(std::move(file)), size_(size), unit_(unit) {}

  std::uint64_t size() const override { return size_; }
  bool is_placed() const { return start_ != 0; }

  // Returns where the next one begins.
  std::uint64_t place(std::uint64_t position) {
    std::array<std::byte, 8> count{};
    file_->read(position, count);
    if (load<std::uint64_t>(count.data()) != size_ / unit_) {
      fail(ErrorKind::corrupt, "the storage at byte {} does not have the size of its tensors",
           position);
    }
    start_ = position + count.size();
    if (size_ > file_->size() - start_) {
      fail(ErrorKind::corrupt, "is truncated: it ends within the data of a tensor");
    }
    return start_ + size_;
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    file_->read(start_ + offset, out);
  }

  SourcePtr file_;
  std::uint64_t size_, unit_, start_ = 0;
};

}  // namespace

bool is_legacy(std::string_view head) {
  const std::size_t found = head.find(kMagic);
  return head.starts_with(kMagicInProtocol1) || found == kProtocolSize ||
         found == kProtocolSize + kFrameSize;
}

Node read_legacy(const SourcePtr& file) {
  std::unordered_map<std::string, std::shared_ptr<Storage>> storages;
  Dialect dialect([&](const std::string& key, DType dtype, std::uint64_t size) {
    std::shared_ptr<Storage>& storage = storages[key];
    if (!storage) storage = std::make_shared<Storage>(file, size, storage_unit(dtype));
    return storage;
  });
  std::uint64_t position = 0;
  const auto next = [&] { return pickle::load(file, position, dialect); };
  next();  // The magic number.
  if (next() != kVersion) fail(ErrorKind::corrupt, "its header is damaged");
  next();  // About the machine that wrote it; the data is little-endian regardless.
  Node root = next();
  expecting_structure("its list of storages", [&] {
    const Node keys = next();
    for (const Node& key : keys.items()) {
      const auto found = storages.find(key.as_text());
      if (found == storages.end()) fail(ErrorKind::mismatch, "no tensor uses {}", repr(key));
      position = found->second->place(position);
    }
    for (const auto& [key, storage] : storages) {
      if (!storage->is_placed()) fail(ErrorKind::mismatch, "it lacks {}", repr(key));
    }
  });
  if (dialect.saw_module()) expose_weights(root);
  return root;
}

}  // namespace ckpt::formats::torch
