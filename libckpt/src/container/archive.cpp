#include "container/archive.h"

#include <utility>

#include "codec/scratch.h"
#include "core/fail.h"
#include "io/directory.h"
#include "io/file.h"

namespace ckpt::container {
namespace {

// A master copy from the weights, an average from that, and the same again within a base.
constexpr int kLongestChain = 6;

// Counts how deep this thread is in references, so that a loop of them ends.
class ChainLink {
 public:
  ChainLink() {
    if (length() == kLongestChain) fail(ErrorKind::corrupt, "its chain of references is too long");
    ++length();
  }
  ChainLink(const ChainLink&) = delete;
  ChainLink& operator=(const ChainLink&) = delete;
  ~ChainLink() { --length(); }

 private:
  static int& length() {
    thread_local int length = 0;
    return length;
  }
};

// What lies between the runs of chunks: the prologue and the tree records.
struct Gap {
  std::uint64_t begin, end;
};

void audit_gaps(const Source& file, std::span<const Gap> gaps) {
  for (auto [offset, end] : gaps) {
    while (offset < end) offset = read_record(file, offset).end;
    if (offset != end) fail(ErrorKind::corrupt, "its records do not lie where its index says");
  }
}

}  // namespace

class Archive::BlobSource final : public BlockSource {
 public:
  BlobSource(std::shared_ptr<const Archive> archive, std::uint32_t number)
      : BlockSource(archive->blobs_[number].shape), archive_(std::move(archive)), number_(number) {}

  std::optional<Summary> summary() const override {
    const Blob& blob = archive_->blobs_[number_];
    if (!blob.entry) return std::nullopt;
    return Summary{blob.entry->digest, blob.shape.dtype, blob.entry->finiteness};
  }

  std::uint64_t stored_size() const override {
    const Blob& blob = archive_->blobs_[number_];
    std::uint64_t total = 0;
    for (std::uint64_t block = 0; block < blob.chunk_count; ++block) {
      total += kRecordHeaderSize + archive_->chunks_[blob.first_chunk + block].entry.size;
    }
    return total;
  }

  void read_past_caches(std::uint64_t offset, MutableBytes out) const override {
    const bool is_block = offset < size() && offset % kBlockSize == 0 &&
                          out.size() == std::min<std::uint64_t>(kBlockSize, size() - offset);
    is_block ? decode_by(Route::uncached, offset / kBlockSize, out) : read(offset, out);
  }

 private:
  void decode(std::uint64_t block, MutableBytes out) const override {
    decode_by(Route::cached, block, out);
  }

  void decode_by(Route route, std::uint64_t block, MutableBytes out) const {
    naming_file(archive_->name_, [&] { archive_->decode(number_, block, out, route); });
  }

  std::shared_ptr<const Archive> archive_;
  std::uint32_t number_;
};

SourcePtr Archive::add_blob(const BlobShape& shape, std::span<const Chunk> chunks,
                            const std::optional<BlobEntry>& entry) {
  blobs_.push_back({shape, chunks_.size(), chunks.size(), entry});
  chunks_.insert(chunks_.end(), chunks.begin(), chunks.end());
  return std::make_shared<BlobSource>(shared_from_this(), blobs_.size() - 1);
}

void Archive::decode(std::uint32_t number, std::uint64_t block, MutableBytes out,
                     Route route) const {
  const Blob& blob = blobs_[number];
  if (block >= blob.chunk_count) fail(ErrorKind::corrupt, "part of its data is missing");
  const Chunk& chunk = chunks_[blob.first_chunk + block];
  if (chunk.entry.size > kLargestChunk) fail(ErrorKind::corrupt, "a chunk is too long");

  const codec::Scratch record(kRecordHeaderSize + chunk.entry.size);
  file_->read(chunk.offset, record.bytes());
  const RecordHeader framing = RecordHeader::expect(record.bytes(), chunk.offset);
  Bytes payload = record.bytes().subspan(kRecordHeaderSize);
  if (thorough_) framing.check(payload);
  const ChunkHeader header = ChunkHeader::take(payload);
  if (framing.type != RecordType::chunk || framing.size != chunk.entry.size ||
      header.blob != number || header.block != block || tag_of(header.hash) != chunk.entry.tag) {
    fail(ErrorKind::corrupt, "its data is damaged: a chunk is not the one that the index names");
  }
  decode_chunk(
      header, blob.shape.dtype, payload,
      [this](const Reference& reference, std::uint64_t offset, MutableBytes bytes) {
        read_reference(reference, offset, bytes);
      },
      out, route);
}

void Archive::read_reference(const Reference& reference, std::uint64_t offset,
                             MutableBytes out) const {
  const ChainLink link;
  if (reference.in_base) require_base();
  const Archive* holder = reference.in_base ? base_.get() : this;
  if (!holder || (holder == this && !has_references_) || reference.blob >= holder->blobs_.size()) {
    fail(ErrorKind::corrupt, "its data is damaged: a chunk refers to nothing");
  }
  try {
    BlobSource(holder->shared_from_this(), reference.blob).read(offset, out);
  } catch (const Error& error) {
    if (!reference.in_base || error.kind() != ErrorKind::corrupt) throw;
    fail(ErrorKind::corrupt, "its base {} is damaged", holder->name_);
  }
}

void Archive::require_base() const {
  if (base_failure_) throw Error(*base_failure_);
}

void Archive::link_base(const BaseLink& link, const std::filesystem::path& path) {
  const auto needs = [&](ErrorKind kind, std::string_view problem, int code = 0) {
    base_failure_.emplace(
        kind, fmt::format("it stores only differences from the base {}, {}", link.name, problem),
        code);
  };
  if (!io::is_plain_name(link.name)) fail(ErrorKind::corrupt, "its base's name is not a file name");
  if (path.empty()) {
    needs(ErrorKind::unsupported, "so it must be opened by its path, beside that file");
    return;
  }
  const io::Path base_path = io::follow_links(path).parent_path() / link.name;
  try {
    if (!io::is_file(io::status_of(base_path))) {
      needs(ErrorKind::corrupt, "which is missing; put that file into the same directory");
      return;
    }
    const SourcePtr file = io::file_source(io::File::open(base_path));
    // Opened without a path, a base cannot reach a base of its own.
    const std::optional<OpenArchive> base =
        has_ending(*file) ? std::optional(open_archive(file, base_path, {}, thorough_))
                          : std::nullopt;
    if (base && base->identity == link.identity) {
      base_ = base->archive;
    } else {
      needs(ErrorKind::corrupt, "but the file of that name is damaged or a different checkpoint");
    }
  } catch (const Error& error) {
    needs(error.kind(), "which cannot be read: " + error.cause(), error.system_code());
  }
}

OpenArchive open_archive(const SourcePtr& file, const std::string& name,
                         const std::filesystem::path& path, bool thorough) {
  const Features features = read_features(*file);
  const auto [index, index_offset] = read_index(*file);
  OpenArchive opened{.archive = std::make_shared<Archive>(file, name, thorough),
                     .identity = index.identity()};
  Archive& archive = *opened.archive;
  const auto require = [](bool consistent) {
    if (!consistent) fail(ErrorKind::corrupt, "its index does not fit its tree");
  };

  TreeBuilder tree;
  std::vector<Gap> gaps;
  std::vector<Archive::Chunk> located;
  std::uint64_t offset = kFileHeaderSize;
  std::span<const ChunkEntry> chunks = index.chunks;
  const std::span<const BlobEntry> entries = index.blobs;
  for (const Index::Fragment& fragment : index.fragments) {
    require(offset <= fragment.chunks_offset && fragment.chunks_offset <= index_offset);
    gaps.push_back({std::exchange(offset, fragment.chunks_offset), fragment.chunks_offset});
    tree.add(fragment.table, [&](std::uint32_t blob, const BlobShape& shape) {
      require(blob < entries.size() && shape.block_count() <= chunks.size());
      located.clear();
      for (const ChunkEntry& chunk : chunks.first(shape.block_count())) {
        located.push_back({offset, chunk});
        offset += kRecordHeaderSize + chunk.size;
      }
      chunks = chunks.subspan(shape.block_count());
      return opened.blobs.emplace_back(archive.add_blob(shape, located, entries[blob]));
    });
  }
  require(chunks.empty() && opened.blobs.size() == entries.size() && offset <= index_offset &&
          features.base == index.prologue.base.has_value());
  gaps.push_back({offset, index_offset});

  if (features.references) archive.allow_references();
  if (index.prologue.base) archive.link_base(*index.prologue.base, path);
  opened.checkpoint = {.root = tree.finish(),
                       .metadata = index.prologue.decode_metadata(),
                       .format = Format::ckz,
                       .checksummed = true,
                       .base = index.prologue.base ? index.prologue.base->name : ""};
  opened.checkpoint.audit = [file, name, gaps = std::move(gaps), archive = opened.archive] {
    naming_file(name, [&] {
      audit_gaps(*file, gaps);
      archive->require_base();
    });
  };
  return opened;
}

Checkpoint open(const SourcePtr& file, const std::string& name, const std::filesystem::path& path,
                const OpenOptions& options) {
  return open_archive(file, name, path, options.thorough).checkpoint;
}

}  // namespace ckpt::container
