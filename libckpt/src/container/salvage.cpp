#include "container/salvage.h"

#include <map>

#include "container/archive.h"
#include "core/fail.h"

namespace ckpt::container {
namespace {

struct Finds {
  std::optional<Prologue> prologue;
  std::optional<Index> index;
  std::vector<std::string> tables;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Archive::Chunk> chunks;

  // Whether a chunk is intact but, says the index, from another file.
  bool contradicts(std::uint64_t position, const Archive::Chunk& chunk) const {
    return index && (position >= index->chunks.size() || index->chunks[position] != chunk.entry);
  }

  void add(const Record& record, std::uint64_t offset) {
    if (record.type == RecordType::prologue) prologue = Prologue::decode(record.payload);
    if (record.type == RecordType::index) index = Index::decode(record.payload);
    if (record.type == RecordType::tree) tables.push_back(record.payload);
    if (record.type != RecordType::chunk) return;
    Bytes payload = bytes_of(record.payload);
    const ChunkHeader header = ChunkHeader::take(payload);
    chunks[{header.blob, header.block}] = {
        offset, {static_cast<std::uint32_t>(record.payload.size()), tag_of(header.hash)}};
  }
};

// The offset of the next intact record header, or the file's size.
std::uint64_t find_record(const Source& file, std::uint64_t offset) {
  Buffer window;
  while (file.size() - offset >= kRecordHeaderSize) {
    const Bytes bytes =
        file.view(offset, window.resize(std::min<std::uint64_t>(64 << 10, file.size() - offset)));
    const std::string_view text = text_of(bytes);
    for (auto at = text.find(kRecordMarker); at != text.npos;
         at = text.find(kRecordMarker, at + 1)) {
      if (RecordHeader::parse(bytes.subspan(at), offset + at)) return offset + at;
    }
    offset += bytes.size() - (kRecordHeaderSize - 1);
  }
  return file.size();
}

Finds search(const Source& file) {
  Finds finds;
  for (std::uint64_t offset = kFileHeaderSize; offset < file.size();) {
    const std::optional<Error> damage = damage_in([&] {
      const Record record = read_record(file, offset);
      finds.add(record, offset);
      offset = record.end;
    });
    if (damage) offset = find_record(file, offset + 1);
  }
  return finds;
}

}  // namespace

Salvage salvage(const SourcePtr& file, const std::string& name, const std::filesystem::path& path) {
  const std::string head = read_file_header(*file);
  Features features;
  if (has_magic(head)) damage_in([&] { features = parse_file_header(head); });

  Finds finds = search(*file);
  if (finds.index) {
    finds.prologue = finds.index->prologue;
    finds.tables.clear();
    for (auto& fragment : finds.index->fragments) finds.tables.push_back(std::move(fragment.table));
  } else if (finds.tables.empty()) {
    if (!has_magic(head))
      fail(ErrorKind::unsupported, "is not a ckz file; only those can be recovered");
    fail(ErrorKind::corrupt, "both copies of its tree are lost, so no tensor can be recovered");
  }

  const auto archive = std::make_shared<Archive>(file, name, true);
  archive->allow_references();
  if (finds.prologue && finds.prologue->base) archive->link_base(*finds.prologue->base, path);
  std::uint64_t earlier_chunks = 0;
  const auto make_source = [&](std::uint32_t blob, const BlobShape& shape) {
    std::vector<Archive::Chunk> chunks;
    for (auto found = finds.chunks.find({blob, 0}); found != finds.chunks.end(); ++found) {
      const bool is_next = found->first.first == blob && found->first.second == chunks.size();
      if (!is_next || finds.contradicts(earlier_chunks + chunks.size(), found->second)) break;
      chunks.push_back(found->second);
    }
    earlier_chunks += shape.block_count();
    return archive->add_blob(shape, chunks, std::nullopt);
  };
  TreeBuilder tree(finds.index ? 0 : file->size() / kRecordHeaderSize);
  bool all_fit = true;
  for (const std::string& table : finds.tables) {
    if (damage_in([&] { tree.add(table, make_source); })) all_fit = false;
  }
  return {{.root = tree.finish(),
           .metadata = finds.prologue ? finds.prologue->decode_metadata() : Map(),
           .checksummed = true},
          all_fit && (finds.index || features.tree_first)};
}

}  // namespace ckpt::container
