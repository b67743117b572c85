#include "formats/zip/archive.h"

#include <algorithm>
#include <numeric>

#include "core/bytes.h"
#include "core/fail.h"
#include "core/limits.h"
#include "formats/zip/deflated.h"
#include "formats/zip/layout.h"
#include "formats/zip/stored.h"

namespace ckpt::formats::zip {
namespace {

constexpr std::size_t kLongestComment = 0xffff;
// Deflate cannot do better than two bits for 258 bytes.
constexpr std::uint64_t kBestDeflateRatio = 1032;

std::string read_range(const Source& file, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  file.read(offset, mutable_bytes_of(bytes));
  return bytes;
}

[[noreturn]] void fail_directory() { fail(ErrorKind::corrupt, "its zip directory is damaged"); }

std::uint64_t find_end_record(const Source& file) {
  for (const std::size_t reach : {kEndSize, kEndSize + kLongestComment}) {
    const std::uint64_t start = file.size() - std::min<std::uint64_t>(file.size(), reach);
    const std::string tail = read_range(file, start, file.size() - start);
    if (tail.size() < kEndSize) break;
    const std::size_t found = tail.rfind(kEndMagic, tail.size() - kEndSize);
    if (found != tail.npos) return start + found;
  }
  fail(ErrorKind::corrupt,
       "is truncated: the directory that ends a zip file is missing; its save or download never "
       "finished");
}

struct Directory {
  std::uint64_t count, size, offset;
};

Directory locate_directory(const Source& file) {
  std::uint64_t end = find_end_record(file);
  const std::string record = read_range(file, end, kEndSize);
  Directory directory{load<std::uint16_t>(&record[10]), load<std::uint32_t>(&record[12]),
                      load<std::uint32_t>(&record[16])};
  if (constexpr std::size_t kBoth = kEnd64Size + kLocatorSize; end >= kBoth) {
    const std::string wide = read_range(file, end - kBoth, kBoth);
    if (wide.starts_with(kEnd64Magic) && wide.substr(kEnd64Size).starts_with(kLocatorMagic)) {
      end -= kBoth;
      directory = {load<std::uint64_t>(&wide[32]), load<std::uint64_t>(&wide[40]),
                   load<std::uint64_t>(&wide[48])};
    }
  }
  if (directory.size > end || directory.offset != end - directory.size ||
      directory.count > directory.size / kCentralSize) {
    fail_directory();
  }
  if (directory.size > limits::kStructureBytes) {
    fail(ErrorKind::limit, "its zip directory is larger than {} bytes", limits::kStructureBytes);
  }
  return directory;
}

// The zip64 field holds only those values that overflowed, in a fixed order.
void widen(Entry& entry, std::string_view extra) {
  while (extra.size() >= 4) {
    std::string_view field = extra.substr(4, load<std::uint16_t>(&extra[2]));
    if (load<std::uint16_t>(extra.data()) != kZip64Field) {
      extra.remove_prefix(4 + field.size());
      continue;
    }
    for (std::uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*value != kOverflowed) continue;
      if (field.size() < 8) fail_directory();
      *value = load<std::uint64_t>(field.data());
      field.remove_prefix(8);
    }
    return;
  }
}

Entry take_entry(std::string_view& directory) {
  if (directory.size() < kCentralSize || !directory.starts_with(kCentralMagic)) fail_directory();
  const char* header = directory.data();
  const std::size_t name_size = load<std::uint16_t>(header + 28);
  const std::size_t extra_size = load<std::uint16_t>(header + 30);
  const std::size_t size = kCentralSize + name_size + extra_size + load<std::uint16_t>(header + 32);
  if (size > directory.size()) fail_directory();
  Entry entry{.name = directory.substr(kCentralSize, name_size),
              .header_offset = load<std::uint32_t>(header + 42),
              .stored_size = load<std::uint32_t>(header + 20),
              .size = load<std::uint32_t>(header + 24),
              .crc = load<std::uint32_t>(header + 16),
              .method = load<std::uint16_t>(header + 10),
              .encrypted = (header[8] & 1) != 0};
  widen(entry, directory.substr(kCentralSize + name_size, extra_size));
  directory.remove_prefix(size);
  return entry;
}

}  // namespace

bool is_archive(const Input& input) {
  const std::string_view head = input.head;
  if (head.starts_with(kLocalMagic) || head.starts_with(kEndMagic)) return true;
  // Its magic number may be damaged, but then half of it is still there.
  const std::uint64_t size = input.bytes->size();
  return size > kEndSize && (head.starts_with("PK") || head.substr(2).starts_with("\3\4")) &&
         read_range(*input.bytes, size - kEndSize, kEndMagic.size()) == kEndMagic;
}

std::string_view first_name(const Input& input) {
  const std::string_view head = input.head;
  if (head.size() < kLocalSize) return {};
  return head.substr(kLocalSize, load<std::uint16_t>(&head[26]));
}

Archive::Archive(const Input& input, const OpenOptions& options)
    : file_(input.bytes),
      name_(input.name),
      inflater_(std::make_unique<Inflater>(options.spool_directory)) {
  const Directory directory = locate_directory(*file_);
  directory_offset_ = directory.offset;
  directory_ = read_range(*file_, directory.offset, directory.size);
  list_entries(directory.count);
}

Archive::~Archive() = default;

void Archive::list_entries(std::uint64_t count) {
  entries_.reserve(count);
  by_name_.reserve(count);
  std::string_view rest = directory_;
  // Entries that overlap could make a small file read as an enormous one.
  std::uint64_t room = directory_offset_;
  while (entries_.size() < count) {
    const Entry& entry = entries_.emplace_back(take_entry(rest));
    if (entry.stored_size > room || entry.header_offset > directory_offset_) fail_directory();
    room -= entry.stored_size;
    if (!by_name_.emplace(entry.name, &entry).second) throw damage(entry, "is listed twice");
  }
  if (!rest.empty()) fail_directory();
}

const Entry* Archive::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

bool Archive::checksummed() const {
  return std::ranges::all_of(entries_,
                             [](const Entry& entry) { return entry.crc != 0 || entry.size == 0; });
}

Error Archive::damage(const Entry& entry, std::string_view what) const {
  return Error(ErrorKind::corrupt, fmt::format("zip record {} {}", entry.name, what))
      .in_file(name_);
}

std::uint64_t Archive::data_offset(const Entry& entry) const {
  const std::size_t size = kLocalSize + entry.name.size();
  if (entry.header_offset + size > directory_offset_) throw damage(entry, "has no header");
  const std::string header = read_range(*file_, entry.header_offset, size);
  const std::uint64_t offset = entry.header_offset + size + load<std::uint16_t>(&header[28]);
  if (!header.starts_with(kLocalMagic) || !header.ends_with(entry.name) ||
      ((header[6] & 1) != 0) != entry.encrypted ||
      load<std::uint16_t>(&header[8]) != entry.method ||
      load<std::uint16_t>(&header[26]) != entry.name.size() ||
      offset + entry.stored_size > directory_offset_) {
    throw damage(entry, "has a damaged header");
  }
  return offset;
}

void Archive::require_readable(const Entry& entry) const {
  if (entry.encrypted || (entry.method != kStored && entry.method != kDeflated)) {
    data_offset(entry);  // Tells damage from intent.
    fail(ErrorKind::unsupported,
         "zip record {} is encrypted, or compressed with something other than deflate; unpack the "
         "file and zip it again",
         entry.name);
  }
  if (entry.method == kStored ? entry.size != entry.stored_size
                              : entry.size / kBestDeflateRatio > entry.stored_size) {
    throw damage(entry, "has an impossible size");
  }
}

SourcePtr Archive::open(const Entry& entry) const {
  require_readable(entry);
  return entry.method == kStored ? open_stored(shared_from_this(), entry)
                                 : inflater_->open(shared_from_this(), entry);
}

std::string Archive::read(const Entry& entry) const {
  const SourcePtr source = open(entry);
  if (entry.size > limits::kStructureBytes) {
    fail(ErrorKind::limit, "zip record {} is larger than {} bytes", entry.name,
         limits::kStructureBytes);
  }
  source->check();
  return source->read_all();
}

std::string Archive::peek(const Entry& entry, std::size_t count) const {
  require_readable(entry);
  count = std::min<std::uint64_t>(count, entry.size);
  return entry.method == kStored ? read_range(*file_, data_offset(entry), count)
                                 : inflate_start(*this, entry, count);
}

std::optional<std::string> Archive::appendix() const {
  if (directory_offset_ < kAppendixTrailerSize) return std::nullopt;
  const std::uint64_t end = directory_offset_ - kAppendixTrailerSize;
  const std::string trailer = read_range(*file_, end, kAppendixTrailerSize);
  // A damaged magic number must not hide it.
  const std::size_t matching =
      std::inner_product(kAppendixMagic.rbegin(), kAppendixMagic.rend(), trailer.rbegin(),
                         std::size_t{0}, std::plus(), std::equal_to());
  if (matching < kAppendixMagic.size() / 2) return std::nullopt;
  const auto size = load<std::uint64_t>(trailer.data());
  if (matching == kAppendixMagic.size() && size <= std::min(end, limits::kStructureBytes)) {
    std::string bytes = read_range(*file_, end - size, size);
    if (crc_of(bytes_of(bytes)) == load<std::uint32_t>(&trailer[8])) return bytes;
  }
  fail(ErrorKind::corrupt, "the tree that is stored beside its arrays is damaged");
}

}  // namespace ckpt::formats::zip
