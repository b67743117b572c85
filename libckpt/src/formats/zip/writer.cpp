#include "formats/zip/writer.h"

#include <zlib.h>

#include <algorithm>

#include "core/bytes.h"
#include "formats/zip/layout.h"
#include "io/pipeline.h"

namespace ckpt::formats::zip {
namespace {

constexpr std::size_t kAlignment = 64;
// PyTorch's extra field for padding.
constexpr std::uint16_t kPaddingField = 'F' | 'B' << 8;
// The CRC follows the data, and names are UTF-8.
constexpr std::uint16_t kFlags = 0x0808;
constexpr std::uint16_t kVersion = 20, kVersionWithZip64 = 45;
constexpr std::uint16_t kMadeOnUnix = 3 << 8;
constexpr std::uint32_t kOrdinaryFile = 0100644U << 16;
constexpr std::uint16_t kFirstOfJanuary1980 = 0x21;

// Appends little-endian fields.
class Fields {
 public:
  explicit Fields(Buffer& out) : out_(out) {}

  Fields& u16(std::uint64_t value) { return add<std::uint16_t>(value); }
  Fields& u32(std::uint64_t value) { return add<std::uint32_t>(value); }
  Fields& u64(std::uint64_t value) { return add<std::uint64_t>(value); }
  Fields& text(std::string_view text) {
    out_.append(bytes_of(text));
    return *this;
  }

 private:
  // A value too large for its field becomes all ones, which refers the reader to zip64.
  template <class T>
  Fields& add(std::uint64_t value) {
    store<T>(out_.extend(sizeof(T)).data(),
             std::min<std::uint64_t>(value, std::numeric_limits<T>::max()));
    return *this;
  }

  Buffer& out_;
};

// Where a member goes in the file.
struct Placement {
  std::string_view name;
  std::uint64_t offset = 0, size = 0;
  std::uint32_t crc = 0;

  bool is_large() const { return size >= kOverflowed; }
  std::size_t extra_size() const {
    const std::size_t fields = is_large() ? 24 : 4;
    return fields + -(offset + kLocalSize + name.size() + fields) % kAlignment;
  }
  std::size_t header_size() const { return kLocalSize + name.size() + extra_size(); }
  std::size_t descriptor_size() const { return is_large() ? 24 : 16; }
};

void add_common_fields(Fields& fields, bool zip64) {
  fields.u16(zip64 ? kVersionWithZip64 : kVersion).u16(kFlags).u16(kStored);
  fields.u16(0).u16(kFirstOfJanuary1980);
}

void add_local_header(const Placement& member, Buffer& out) {
  const std::size_t end = out.size() + member.header_size();
  Fields fields(out);
  add_common_fields(fields.text(kLocalMagic), member.is_large());
  fields.u32(0).u32(member.size).u32(member.size);
  fields.u16(member.name.size()).u16(member.extra_size()).text(member.name);
  if (member.is_large()) fields.u16(kZip64Field).u16(16).u64(member.size).u64(member.size);
  const std::size_t padding = end - out.size() - 4;
  fields.u16(kPaddingField).u16(padding);
  std::memset(out.extend(padding).data(), 'Z', padding);
}

// Its CRC is filled in later.
void add_descriptor(const Placement& member, Buffer& out) {
  Fields fields(out);
  fields.text(kDescriptorMagic).u32(0);
  if (member.is_large()) {
    fields.u64(member.size).u64(member.size);
  } else {
    fields.u32(member.size).u32(member.size);
  }
}

void add_central_header(const Placement& member, Buffer& out) {
  const bool is_far = member.offset >= kOverflowed;
  const std::size_t wide_size = (member.is_large() ? 16 : 0) + (is_far ? 8 : 0);
  Fields fields(out);
  add_common_fields(fields.text(kCentralMagic).u16(kMadeOnUnix | kVersionWithZip64), wide_size > 0);
  fields.u32(member.crc).u32(member.size).u32(member.size);
  fields.u16(member.name.size()).u16(wide_size > 0 ? 4 + wide_size : 0);
  fields.u16(0).u16(0).u16(0).u32(kOrdinaryFile).u32(member.offset).text(member.name);
  if (wide_size > 0) fields.u16(kZip64Field).u16(wide_size);
  if (member.is_large()) fields.u64(member.size).u64(member.size);
  if (is_far) fields.u64(member.offset);
}

void add_end(std::uint64_t count, std::uint64_t offset, std::uint64_t size, Buffer& out) {
  Fields fields(out);
  if (count >= 0xffff || offset + size >= kOverflowed) {
    fields.text(kEnd64Magic).u64(kEnd64Size - 12).u16(kVersionWithZip64).u16(kVersionWithZip64);
    fields.u32(0).u32(0).u64(count).u64(count).u64(size).u64(offset);
    fields.text(kLocatorMagic).u32(0).u64(offset + size).u32(1);
  }
  fields.text(kEndMagic).u16(0).u16(0).u16(count).u16(count).u32(size).u32(offset).u16(0);
}

class Writer {
 public:
  Writer(std::span<const Member> members, OutputStream& output) : output_(output) {
    placements_.reserve(members.size());
    for (const Member& member : members) {
      Placement& placement = placements_.emplace_back(Placement{member.name, end_});
      for (const SourcePtr& source : member.parts) {
        parts_.push_back({source.get(), &placement, &source == &member.parts.front(),
                          &source == &member.parts.back()});
        placement.size += source->size();
      }
      end_ += placement.header_size() + placement.size + placement.descriptor_size();
    }
  }

  void write_members(const Work& work) {
    std::vector<std::uint64_t> sizes;
    sizes.reserve(parts_.size());
    for (const Part& part : parts_) sizes.push_back(part.source->size());
    io::run_in_order(
        io::Batches(std::move(sizes)), work,
        [&](io::Pieces pieces, Buffer& out) { produce(pieces, out); },
        [&](io::Pieces pieces, Buffer& out) { consume(pieces, out); });
  }

  void write_appendix(std::string_view appendix) {
    // Readers know a zip file by its first bytes.
    if (placements_.empty()) {
      output_.write(bytes_of(kLocalMagic));
      end_ += kLocalMagic.size();
    }
    Buffer trailer;
    Fields(trailer).u64(appendix.size()).u32(crc_of(bytes_of(appendix))).text(kAppendixMagic);
    output_.write(bytes_of(appendix));
    output_.write(trailer.bytes());
    end_ += appendix.size() + trailer.size();
  }

  void write_directory() {
    Buffer record;
    std::uint64_t size = 0;
    for (const Placement& placement : placements_) {
      add_central_header(placement, record);
      output_.write(record.bytes());
      size += record.size();
      record.clear();
    }
    add_end(placements_.size(), end_, size, record);
    output_.write(record.bytes());
  }

 private:
  struct Part {
    const Source* source;
    Placement* member;
    bool is_first, is_last;

    bool begins_member(const io::Piece& piece) const { return is_first && piece.offset == 0; }
    bool ends_member(const io::Piece& piece) const {
      return is_last && piece.offset + piece.size == source->size();
    }
  };

  // `out` gets the CRC of each piece, and then the bytes for the file.
  void produce(io::Pieces pieces, Buffer& out) const {
    out.resize(4 * pieces.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Part& part = parts_[pieces[i].item];
      if (part.begins_member(pieces[i])) add_local_header(*part.member, out);
      const MutableBytes data = out.extend(pieces[i].size);
      part.source->read(pieces[i].offset, data);
      store(out.data() + 4 * i, crc_of(data));
      if (part.ends_member(pieces[i])) add_descriptor(*part.member, out);
    }
  }

  void consume(io::Pieces pieces, Buffer& out) {
    std::byte* position = out.data() + 4 * pieces.size();
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Part& part = parts_[pieces[i].item];
      Placement& member = *part.member;
      const auto crc = load<std::uint32_t>(out.data() + 4 * i);
      if (part.begins_member(pieces[i])) {
        position += member.header_size();
        member.crc = crc;
      } else {
        member.crc = crc32_combine(member.crc, crc, static_cast<z_off_t>(pieces[i].size));
      }
      position += pieces[i].size;
      if (part.ends_member(pieces[i])) {
        store(position + kDescriptorMagic.size(), member.crc);
        position += member.descriptor_size();
      }
    }
    output_.write(out.bytes().subspan(4 * pieces.size()));
  }

  OutputStream& output_;
  std::vector<Placement> placements_;
  std::vector<Part> parts_;
  std::uint64_t end_ = 0;
};

}  // namespace

void write(std::span<const Member> members, OutputStream& output, const Work& work,
           std::string_view appendix) {
  Writer writer(members, output);
  writer.write_members(work);
  if (!appendix.empty()) writer.write_appendix(appendix);
  writer.write_directory();
}

}  // namespace ckpt::formats::zip
