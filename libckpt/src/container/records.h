// The framing of a ckz file: its header, and the checksummed records that follow.
#pragma once

#include <ckpt/stream.h>

#include <optional>
#include <string>

#include "container/container.h"
#include "core/bytes.h"

namespace ckpt::container {

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::size_t kRecordHeaderSize = 24;
inline constexpr std::size_t kEndRecordSize = kRecordHeaderSize + 8;
inline constexpr std::string_view kRecordMarker = "\xccKZR";

struct Features {
  // A reader must understand these.
  bool references = false;  // Chunks may be predicted from others of this file.
  bool base = false;        // Or from those of another file.
  // It may ignore this.
  bool tree_first = false;  // The first tree record holds the whole tree.
};

// As much of it as the file has.
std::string read_file_header(const Source& file);
// Throws `corrupt`, or `unsupported` for what only a newer libckpt can read.
Features parse_file_header(std::string_view header);
Features read_features(const Source& file);

enum class RecordType : std::uint8_t {
  prologue = 'P',
  tree = 'T',
  chunk = 'C',
  index = 'I',
  end = 'E',
};

struct RecordHeader {
  RecordType type = RecordType::chunk;
  bool compressed = false;
  std::uint32_t size = 0;  // Of the payload.
  std::uint64_t payload_hash = 0;

  // Nothing unless `bytes` starts with an intact header that was written at `offset`.
  static std::optional<RecordHeader> parse(Bytes bytes, std::uint64_t offset);
  // Throws `corrupt` instead.
  static RecordHeader expect(Bytes bytes, std::uint64_t offset);

  // Throws `corrupt` if the stored payload is not what was written.
  void check(Bytes payload) const;
  // Checks and decompresses.
  std::string open(std::string payload) const;
};

struct Record {
  RecordType type;
  std::string payload;  // Decompressed.
  std::uint64_t end;    // The offset after it.
};

Record read_record(const Source& file, std::uint64_t offset);

// Fills in the header of a record whose payload follows it, except for what depends on its place.
void prepare_record(RecordType type, bool compressed, MutableBytes record);
// Removes the first of some prepared records from `records` and returns its payload.
Bytes take_prepared(Bytes& records);

// Appends the file header and records to a stream.
class RecordWriter {
 public:
  RecordWriter(OutputStream& output, const Features& features);

  std::uint64_t offset() const { return offset_; }
  // Compresses the payload where that pays.
  void write(RecordType type, std::string_view payload);
  // Whole records, as prepare_record() left them.
  void write_prepared(MutableBytes records);

 private:
  OutputStream& output_;
  std::uint64_t offset_ = kFileHeaderSize;
};

}  // namespace ckpt::container
