#include "formats/dcp/store.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/fail.h"
#include "io/directory.h"

namespace ckpt::formats::dcp {
namespace {

// A part this small is read with one system call.
constexpr std::uint64_t kSmallPart = 16 << 10;

SourcePtr elements_of(const Node& part, const Tensor& expected, const std::string& file) {
  if (!part.is(Kind::tensor) || !part.tensor().source || part.tensor().dtype != expected.dtype ||
      part.tensor().shape != expected.shape) {
    throw Error(ErrorKind::corrupt, "a shard is not what .metadata describes").in_file(file);
  }
  return part.tensor().source;
}

}  // namespace

struct Store::File {
  std::string name;
  SourcePtr bytes;
  OpenOptions options;

  SourcePtr range_of(const Chunk& chunk) const {
    const std::uint64_t rest = bytes->size() - std::min(bytes->size(), chunk.start);
    return naming_file(name,
                       [&] { return slice(bytes, chunk.start, chunk.length.value_or(rest)); });
  }

  Checkpoint open(const SourcePtr& range) const {
    return ckpt::open(range->size() <= kSmallPart ? own(range->read_all()) : range, name, options);
  }
};

// A shard that is a torch.save file of its own. There can be a great many, so it is opened only to
// be read.
class Store::SavedShard final : public Source {
 public:
  SavedShard(std::shared_ptr<const File> file, const Chunk& chunk, Tensor expected)
      : file_(std::move(file)), range_(file_->range_of(chunk)), expected_(std::move(expected)) {}

  std::uint64_t size() const override { return expected_.byte_size(); }
  void check() const override {
    if (!was_read_whole_) kept()->check();
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    if (out.size() < size()) {
      kept()->read(offset, out);
      return;
    }
    open()->read(0, out);
    was_read_whole_ = true;
  }

  SourcePtr open() const {
    const Checkpoint part = file_->open(range_);
    if (file_->options.thorough && part.audit) part.audit();
    return elements_of(part.root, expected_, file_->name);
  }

  SourcePtr kept() const {
    const std::scoped_lock lock(mutex_);
    if (!kept_) kept_ = open();
    return kept_;
  }

  std::shared_ptr<const File> file_;
  SourcePtr range_;
  Tensor expected_;
  mutable std::atomic<bool> was_read_whole_ = false;
  mutable std::mutex mutex_;
  mutable SourcePtr kept_;
};

const std::shared_ptr<const Store::File>& Store::open_file(const std::string& name) {
  std::shared_ptr<const File>& file = files_[name];
  if (file) return file;
  if (!io::is_plain_name(name)) {
    fail(ErrorKind::corrupt, "its .metadata names the file {}, which is outside it", repr(name));
  }
  const io::Path path = directory_ / name;
  if (!io::is_file(io::status_of(path))) {
    fail(ErrorKind::corrupt, "the file {} is missing", repr(name));
  }
  file = std::make_shared<File>(File{path, io::file_source(io::File::open(path)), options_});
  whole_.files.push_back(path);
  whole_.stored_size += file->bytes->size();
  return file;
}

SourcePtr Store::file(const std::string& name) { return open_file(name)->bytes; }

Checkpoint Store::open_part(const Chunk& chunk) {
  const File& file = *open_file(chunk.file);
  Checkpoint part = file.open(file.range_of(chunk));
  whole_.checksummed = whole_.checksummed && part.checksummed;
  if (part.audit) audits_.push_back(std::move(part.audit));
  return part;
}

Node Store::value_of(const Chunk& chunk) {
  if (chunk.key.is(Kind::null)) return open_part(chunk).root;
  const auto [entry, is_new] = roots_.try_emplace({chunk.file, chunk.start});
  if (is_new) entry->second = open_part(chunk).root;
  const Node* value = entry->second.find(chunk.key);
  if (!value) fail(ErrorKind::corrupt, "{} does not hold {}", chunk.file, repr(chunk.key));
  if (!value->is(Kind::bytes)) return *value;
  return open_file(chunk.file)->open(own(value->as_bytes())).root;
}

SourcePtr Store::shard_of(const Chunk& chunk, DType dtype) {
  Tensor expected{dtype, chunk.sizes};
  const std::shared_ptr<const File>& file = open_file(chunk.file);
  // The first tells whether they were saved with checksums.
  if (!chunk.key.is(Kind::null) || !std::exchange(has_opened_a_shard_, true)) {
    return elements_of(value_of(chunk), expected, file->name);
  }
  return std::make_shared<SavedShard>(file, chunk, std::move(expected));
}

std::function<void()> Store::take_audit() {
  return [audits = std::move(audits_)] {
    for (const auto& audit : audits) audit();
  };
}

}  // namespace ckpt::formats::dcp
