#include "container/records.h"

#include "codec/hash.h"
#include "codec/zstd.h"
#include "core/fail.h"
#include "core/limits.h"

namespace ckpt::container {
namespace {

constexpr std::string_view kMagic = "\x89\x43KZ\r\n\x1a\n";
constexpr std::uint32_t kReferencesFlag = 1, kBaseFlag = 2;  // Must be understood.
constexpr std::uint32_t kTreeFirstFlag = 1;                  // May be ignored.

// Both kinds of header end with a check of the bytes before it.
constexpr std::size_t kCheckAt = 20;
constexpr std::size_t kTypeAt = 4, kCompressedAt = 5, kSizeAt = 8, kPayloadHashAt = 12;
constexpr std::size_t kSmallestCompressed = 256;

// With its offset as the seed, a record is valid in one place only. So a ckz that is stored inside
// a tensor is not mistaken for part of the file around it.
std::uint32_t header_check(Bytes header, std::uint64_t offset) {
  return static_cast<std::uint32_t>(codec::hash64(header.first(kCheckAt), offset));
}

bool passes_check(Bytes header, std::uint64_t offset) {
  return load<std::uint32_t>(&header[kCheckAt]) == header_check(header, offset);
}

}  // namespace

bool has_magic(std::string_view head) {
  return head.starts_with(kMagic) || (head.size() > 1 && kMagic.starts_with(head));
}

bool has_ending(const Source& file) {
  if (file.size() < kFileHeaderSize + kEndRecordSize) return false;
  std::array<std::byte, kRecordHeaderSize> header{};
  file.read(file.size() - kEndRecordSize, header);
  const auto record = RecordHeader::parse(header, file.size() - kEndRecordSize);
  return record && record->type == RecordType::end;
}

Features parse_file_header(std::string_view header) {
  if (header.size() < kFileHeaderSize) {
    fail(ErrorKind::corrupt, "is truncated: it ends within its header");
  }
  if (!has_magic(header)) fail(ErrorKind::unsupported, "is not a ckz file");
  const auto version = load<std::uint32_t>(&header[8]);
  const auto required = load<std::uint32_t>(&header[12]);
  const auto optional = load<std::uint32_t>(&header[16]);
  if (!passes_check(bytes_of(header), 0)) {
    if (version <= kFormatVersion) fail(ErrorKind::corrupt, "its header fails its checksum");
    fail(ErrorKind::corrupt,
         "its header claims the newer format version {} but fails its checksum, so it is damaged",
         version);
  }
  if (version != kFormatVersion) {
    fail(ErrorKind::unsupported,
         "has format version {}, and this libckpt reads version {}; use a newer libckpt", version,
         kFormatVersion);
  }
  if (const std::uint32_t unknown = required & ~(kReferencesFlag | kBaseFlag)) {
    fail(ErrorKind::unsupported, "needs features (flags {:#x}) that only a newer libckpt has",
         unknown);
  }
  return {.references = (required & kReferencesFlag) != 0,
          .base = (required & kBaseFlag) != 0,
          .tree_first = (optional & kTreeFirstFlag) != 0};
}

std::string read_file_header(const Source& file) {
  std::string header(std::min<std::uint64_t>(kFileHeaderSize, file.size()), '\0');
  file.read(0, mutable_bytes_of(header));
  return header;
}

Features read_features(const Source& file) { return parse_file_header(read_file_header(file)); }

std::optional<RecordHeader> RecordHeader::parse(Bytes bytes, std::uint64_t offset) {
  if (bytes.size() < kRecordHeaderSize || !ckpt::text_of(bytes).starts_with(kRecordMarker) ||
      !passes_check(bytes, offset)) {
    return std::nullopt;
  }
  return RecordHeader{.type = static_cast<RecordType>(bytes[kTypeAt]),
                      .compressed = bytes[kCompressedAt] != std::byte{0},
                      .size = load<std::uint32_t>(&bytes[kSizeAt]),
                      .payload_hash = load<std::uint64_t>(&bytes[kPayloadHashAt])};
}

RecordHeader RecordHeader::expect(Bytes bytes, std::uint64_t offset) {
  const std::optional<RecordHeader> header = parse(bytes, offset);
  if (!header) fail(ErrorKind::corrupt, "the record at byte {} fails its checksum", offset);
  return *header;
}

void RecordHeader::check(Bytes payload) const {
  if (codec::hash64(payload) == payload_hash) return;
  const char* what = "a record";
  if (type == RecordType::chunk) what = "its data";
  if (type == RecordType::index) what = "its index";
  if (type == RecordType::tree) what = "the tree before its data";
  fail(ErrorKind::corrupt, "{} is damaged: the checksum does not match", what);
}

std::string RecordHeader::open(std::string payload) const {
  check(bytes_of(payload));
  if (!compressed) return payload;
  return codec::zstd_decompress(bytes_of(payload), limits::kStructureBytes);
}

Record read_record(const Source& file, std::uint64_t offset) {
  std::array<std::byte, kRecordHeaderSize> bytes{};
  file.read(offset, bytes);
  const RecordHeader header = RecordHeader::expect(bytes, offset);
  offset += kRecordHeaderSize;
  if (header.size > file.size() - offset) {
    fail(ErrorKind::corrupt, "is truncated: it ends within a record");
  }
  std::string payload(header.size, '\0');
  file.read(offset, mutable_bytes_of(payload));
  return {header.type, header.open(std::move(payload)), offset + header.size};
}

void prepare_record(RecordType type, bool compressed, MutableBytes record) {
  const Bytes payload = record.subspan(kRecordHeaderSize);
  std::memset(record.data(), 0, kRecordHeaderSize);
  std::memcpy(record.data(), kRecordMarker.data(), kRecordMarker.size());
  store(&record[kTypeAt], type);
  store<std::uint8_t>(&record[kCompressedAt], compressed ? 1 : 0);
  store<std::uint32_t>(&record[kSizeAt], payload.size());
  store(&record[kPayloadHashAt], codec::hash64(payload));
}

Bytes take_prepared(Bytes& records) {
  const Bytes payload = records.subspan(kRecordHeaderSize, load<std::uint32_t>(&records[kSizeAt]));
  records = records.subspan(kRecordHeaderSize + payload.size());
  return payload;
}

RecordWriter::RecordWriter(OutputStream& output, const Features& features) : output_(output) {
  std::string header(kMagic);
  append_value(header, kFormatVersion);
  append_value(header,
               (features.references ? kReferencesFlag : 0) | (features.base ? kBaseFlag : 0));
  append_value(header, features.tree_first ? kTreeFirstFlag : 0);
  append_value(header, header_check(bytes_of(header), 0));
  output_.write(bytes_of(header));
}

void RecordWriter::write(RecordType type, std::string_view payload) {
  if (payload.size() > limits::kStructureBytes) {
    fail(ErrorKind::limit, "the tree takes {} bytes without its tensors; the limit is {}",
         payload.size(), limits::kStructureBytes);
  }
  const Buffer record(kRecordHeaderSize + payload.size());
  const MutableBytes room = record.bytes().subspan(kRecordHeaderSize);
  std::optional<std::size_t> compressed;
  if (payload.size() >= kSmallestCompressed)
    compressed = codec::zstd_compress(bytes_of(payload), room);
  if (!compressed) std::memcpy(room.data(), payload.data(), payload.size());
  const MutableBytes used =
      record.bytes().first(kRecordHeaderSize + compressed.value_or(payload.size()));
  prepare_record(type, compressed.has_value(), used);
  write_prepared(used);
}

void RecordWriter::write_prepared(MutableBytes records) {
  for (Bytes left = records; !left.empty(); take_prepared(left)) {
    const std::size_t at = records.size() - left.size();
    store(&records[at + kCheckAt], header_check(left, offset_ + at));
  }
  output_.write(records);
  offset_ += records.size();
}

}  // namespace ckpt::container
