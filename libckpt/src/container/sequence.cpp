#include "container/sequence.h"

#include "core/fail.h"
#include "io/input.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kReadAhead = 64 << 10;
constexpr std::size_t kMostWaitingInMemory = 32 << 20;

// A chunk's payload, with the room after it that decoding may read.
std::shared_ptr<Buffer> payload_buffer(std::size_t size) {
  auto buffer = std::make_shared<Buffer>(size + codec::kSlack);
  buffer->resize(size);
  return buffer;
}

}  // namespace

class Sequence::BlobSource final : public BlockSource {
 public:
  BlobSource(std::shared_ptr<Sequence> sequence, std::uint32_t number, const BlobShape& shape)
      : BlockSource(shape), sequence_(std::move(sequence)), number_(number), dtype_(shape.dtype) {}

  std::uint32_t number() const { return number_; }
  bool rereadable() const override { return false; }

 private:
  void decode(std::uint64_t block, MutableBytes out) const override {
    naming_file(sequence_->name_, [&] {
      const std::shared_ptr<const Buffer> chunk = sequence_->fetch({number_, block});
      Bytes payload = chunk->bytes();
      const ChunkHeader header = ChunkHeader::take(payload);
      decode_chunk(header, dtype_, payload, {}, out);
    });
  }

  void delivered(std::uint64_t block, std::size_t count) const override {
    sequence_->release({number_, block}, count);
  }

  std::shared_ptr<Sequence> sequence_;
  std::uint32_t number_;
  DType dtype_;
};

// After a failure the stream's position is unknown, so every later call fails in the same way.
template <class Action>
auto Sequence::exclusively(const Action& action) {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  try {
    return naming_file(name_, action);
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

Sequence::Sequence(std::unique_ptr<InputStream> input, io::Path spool_directory)
    : input_(std::move(input)),
      name_(input_->name()),
      spool_directory_(std::move(spool_directory)) {
  exclusively([&] {
    std::array<std::byte, kFileHeaderSize> header{};
    read(header);
    parse_file_header(ckpt::text_of(header));
    metadata_ = Prologue::decode(read_payload(read_header())).decode_metadata();
  });
}

std::uint32_t Sequence::number_of(const Source& blob) {
  return dynamic_cast<const BlobSource&>(blob).number();
}

void Sequence::read(MutableBytes out) {
  offset_ += out.size();
  while (!out.empty()) {
    std::size_t count = std::min(out.size(), ahead_.size() - ahead_used_);
    if (count > 0) {
      std::memcpy(out.data(), ahead_.data() + ahead_used_, count);
      ahead_used_ += count;
    } else if (out.size() >= kReadAhead / 2) {
      count = input_->read(out);
    } else {
      ahead_.resize(input_->read(ahead_.resize(kReadAhead)));
      ahead_used_ = 0;
      if (ahead_.size() > 0) continue;
    }
    if (count == 0) fail(ErrorKind::corrupt, "is truncated: it ends before its index");
    out = out.subspan(count);
  }
}

RecordHeader Sequence::read_header() {
  std::array<std::byte, kRecordHeaderSize> bytes{};
  read(bytes);
  return RecordHeader::expect(bytes, offset_ - bytes.size());
}

std::string Sequence::read_payload(const RecordHeader& header) {
  // It grows with what really arrives.
  std::string payload;
  while (payload.size() < header.size) {
    const std::size_t count = std::min<std::size_t>(header.size - payload.size(), 1 << 20);
    payload.resize(payload.size() + count);
    read(mutable_bytes_of(payload).last(count));
  }
  return header.open(std::move(payload));
}

bool Sequence::chunks_are_due() {
  while (due_.first < shapes_.size() && due_.second == shapes_[due_.first].block_count()) {
    due_ = {due_.first + 1, 0};
  }
  return due_.first < shapes_.size();
}

void Sequence::read_chunk(const Key& wanted) {
  const RecordHeader framing = read_header();
  if (framing.type != RecordType::chunk || framing.size > kLargestChunk) {
    fail(ErrorKind::corrupt, "a chunk is missing before byte {}", offset_);
  }
  const std::shared_ptr<Buffer> chunk = payload_buffer(framing.size);
  read(chunk->bytes());
  Bytes payload = chunk->bytes();
  framing.check(payload);
  const ChunkHeader header = ChunkHeader::take(payload);
  const Key key{due_.first, due_.second++};
  if (Key(header.blob, header.block) != key)
    fail(ErrorKind::corrupt, "its chunks are out of order");
  chunks_.push_back({framing.size, tag_of(header.hash)});
  if (key.first < first_wanted_) return;

  Waiting& waiting = waiting_[key];
  waiting = {.size = framing.size, .undelivered = shapes_[key.first].block_size(key.second)};
  if (key == wanted || waiting_in_memory_ < kMostWaitingInMemory) {
    waiting.payload = chunk;
    waiting_in_memory_ += framing.size;
  } else {
    if (!spool_) spool_ = io::File::scratch(spool_directory_);
    spool_->write(chunk->bytes());
    waiting.spool_offset = spool_size_;
    spool_size_ += framing.size;
  }
}

std::shared_ptr<const Buffer> Sequence::fetch(const Key& key) {
  std::shared_ptr<const Buffer> payload = exclusively([&]() -> std::shared_ptr<const Buffer> {
    while (chunks_are_due() && due_ <= key) read_chunk(key);
    const auto found = waiting_.find(key);
    if (found == waiting_.end()) return nullptr;
    if (found->second.payload) return found->second.payload;
    const std::shared_ptr<Buffer> chunk = payload_buffer(found->second.size);
    spool_->read_at(found->second.spool_offset, chunk->bytes());
    return chunk;
  });
  if (!payload)
    fail(ErrorKind::mismatch, "a stream's tensors can be read only once, in their turn");
  return payload;
}

void Sequence::release(const Key& key, std::size_t count) {
  const std::scoped_lock lock(mutex_);
  const auto found = waiting_.find(key);
  if (found == waiting_.end()) return;
  Waiting& waiting = found->second;
  waiting.undelivered -= std::min(count, waiting.undelivered);
  if (waiting.undelivered > 0) return;
  if (waiting.payload) waiting_in_memory_ -= waiting.size;
  waiting_.erase(found);
}

void Sequence::forget_before(std::uint32_t blob) {
  const std::scoped_lock lock(mutex_);
  first_wanted_ = std::max(first_wanted_, blob);
  while (!waiting_.empty() && waiting_.begin()->first.first < first_wanted_) {
    if (waiting_.begin()->second.payload) waiting_in_memory_ -= waiting_.begin()->second.size;
    waiting_.erase(waiting_.begin());
  }
}

std::optional<Fragment> Sequence::next_fragment(TreeBuilder& tree) {
  forget_before(shapes_.size());
  return exclusively([&]() -> std::optional<Fragment> {
    while (chunks_are_due()) read_chunk({});
    while (!ended_) {
      const std::uint64_t offset = offset_;
      const RecordHeader header = read_header();
      const std::string payload = read_payload(header);
      if (header.type == RecordType::index) check_end(payload, offset);
      if (header.type != RecordType::tree) continue;
      return tree.add(payload, [&](std::uint32_t blob, const BlobShape& shape) {
        shapes_.push_back(shape);
        return std::make_shared<BlobSource>(shared_from_this(), blob, shape);
      });
    }
    return std::nullopt;
  });
}

void Sequence::check_end(const std::string& index, std::uint64_t index_offset) {
  if (Index::decode(index).chunks != chunks_) {
    fail(ErrorKind::corrupt, "its chunks are not the ones that its index names");
  }
  const RecordHeader end = read_header();
  std::string expected;
  append_value(expected, index_offset);
  if (end.type != RecordType::end || read_payload(end) != expected) {
    fail(ErrorKind::corrupt, "its end does not point to its index");
  }
  std::array<std::byte, 1> extra{};
  if (ahead_used_ < ahead_.size() || input_->read(extra) > 0) {
    fail(ErrorKind::corrupt, "has more bytes after its end");
  }
  ended_ = true;
}

bool can_open_in_order(std::string_view head) {
  if (!has_magic(head)) return false;
  const Features features = parse_file_header(head);
  return features.tree_first && !features.references && !features.base;
}

Checkpoint open_in_order(std::unique_ptr<InputStream> input, const OpenOptions& options) {
  const auto sequence = std::make_shared<Sequence>(std::move(input), options.spool_directory);
  TreeBuilder tree;
  sequence->next_fragment(tree);
  const auto audit = [sequence] {
    TreeBuilder rest;
    if (sequence->next_fragment(rest)) {
      throw Error(ErrorKind::corrupt, "its tree has a part that was not announced")
          .in_file(sequence->name());
    }
  };
  return {
      .root = tree.root(), .metadata = sequence->metadata(), .checksummed = true, .audit = audit};
}

}  // namespace ckpt::container
