// The targets that parse. Each wraps or repairs its input so that checksums and lengths fit.
#include <ckpt/json.h>
#include <ckpt/run.h>
#include <ckpt/writer.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "codec/hash.h"
#include "container/records.h"
#include "container/salvage.h"
#include "formats/gzip/gzip.h"
#include "formats/safetensors/envelope.h"
#include "formats/safetensors/safetensors.h"
#include "formats/zip/writer.h"
#include "io/directory.h"
#include "io/input.h"
#include "targets.h"

namespace ckpt::fuzz {
namespace {

// A small file may rightly stand for a great many paths or bytes.
constexpr std::size_t kMostPaths = 2000;
constexpr std::uint64_t kMostTensorBytes = 256 << 10;

// Several files in one input: each is this marker, its name, a newline and its bytes.
constexpr std::string_view kFileMarker = "\n=file=";

std::map<std::string, std::string_view> unbundle(std::string_view input) {
  std::map<std::string, std::string_view> files;
  while (input.starts_with(kFileMarker)) {
    input.remove_prefix(kFileMarker.size());
    const std::string_view file = input.substr(0, input.find(kFileMarker));
    input.remove_prefix(file.size());
    const std::size_t name_size = file.find('\n');
    if (name_size != file.npos)
      files.emplace(file.substr(0, name_size), file.substr(name_size + 1));
  }
  return files;
}

// The second half comes first and at an odd offset, which whole reads would never try.
void read_tensor(const Source& source) {
  std::string bytes(std::min(source.size(), kMostTensorBytes), '\0');
  const std::size_t middle = source.rereadable() ? std::min(bytes.size() / 2 | 1, bytes.size()) : 0;
  source.read(middle, mutable_bytes_of(bytes).subspan(middle));
  source.read(0, mutable_bytes_of(bytes).first(middle));
  if (bytes.size() == source.size()) source.check();
  source.stored_size();
}

void use(const Checkpoint& checkpoint) {
  std::size_t paths = 0;
  walk(checkpoint.root, [&](const std::string&, const Node& node) {
    if (++paths > kMostPaths) return false;
    if (node.is(Kind::tensor) && node.tensor().source) {
      attempt([&] { read_tensor(*node.tensor().source); });
    }
    return true;
  });
  repr(checkpoint.root);
  if (paths > kMostPaths) return;
  to_json(checkpoint.root);
  if (checkpoint.audit) checkpoint.audit();
}

// The size picks the options, so that no byte is spent on them.
OpenOptions options_for(std::string_view input) {
  return {.thorough = (input.size() & 1) != 0, .reads_tensors = (input.size() & 2) != 0};
}

// Takes a record to reach to the next marker, and recomputes all that frames it.
std::string repair_ckz(std::string_view input) {
  using namespace container;
  constexpr std::size_t kCheckAt = 20, kTypeAt = 4, kCompressedAt = 5;
  std::string file(input);
  if (file.size() < kFileHeaderSize) return file;
  const MutableBytes bytes = mutable_bytes_of(file);
  const auto sign = [&](std::size_t at) {
    store<std::uint32_t>(&bytes[at + kCheckAt], codec::hash64(bytes.subspan(at, kCheckAt), at));
  };
  sign(0);
  std::uint64_t index = 0;
  for (std::size_t at = kFileHeaderSize; at + kRecordHeaderSize <= file.size();) {
    const std::size_t end = std::min(file.find(kRecordMarker, at + kRecordHeaderSize), file.size());
    const auto type = static_cast<RecordType>(bytes[at + kTypeAt]);
    if (type == RecordType::index) index = at;
    if (type == RecordType::end && end - at == kEndRecordSize) store(&bytes[end - 8], index);
    prepare_record(type, file[at + kCompressedAt] == 1, bytes.subspan(at, end - at));
    sign(at);
    at = end;
  }
  return file;
}

void write_files(const io::Path& directory, std::string_view input) {
  for (const auto& [name, bytes] : unbundle(input)) {
    const io::Path relative(name);
    const auto is_plain = [](const io::Path& step) { return io::is_plain_name(step.string()); };
    if (!std::all_of(relative.begin(), relative.end(), is_plain)) continue;
    std::error_code ignored;
    std::filesystem::create_directories((directory / relative).parent_path(), ignored);
    std::ofstream(directory / relative, std::ios::binary) << bytes;
  }
}

}  // namespace

void read_file(std::string_view input) {
  attempt([&] { use(open(source_of(input), "input", options_for(input))); });
}

void read_ckz(std::string_view input) {
  const std::string file = repair_ckz(input);
  const auto pipe = [&] { return io::stream_of(source_of(file), "pipe"); };
  read_file(file);
  attempt([&] { use(open(pipe(), {.single_pass = true})); });
  attempt([&] {
    Reader reader(pipe());
    while (const auto item = reader.next()) {
      if (item->tensor().source && !item->tied_to) read_tensor(*item->tensor().source);
    }
  });
  const std::string_view to_salvage = input.size() % 2 == 0 ? input : file;
  attempt([&] { use(container::salvage(source_of(to_salvage), "input", {}).checkpoint); });
}

// A bundle is zipped, with the file "appendix" as our appendix. Other input is read as it is.
void read_archive(std::string_view input) {
  auto files = unbundle(input);
  const auto appendix = files.extract("appendix");
  std::vector<formats::zip::Member> members;
  members.reserve(files.size());
  for (const auto& [name, bytes] : files) members.push_back({name, {source_of(bytes)}});
  std::string file(input);
  if (!members.empty()) {
    file = written_by([&](OutputStream& output) {
      formats::zip::write(members, output, kOneThread, appendix ? appendix.mapped() : "");
    });
  }
  read_file(file);
}

// A bundle has a "header" and "data", and may have a "tree" and "ties", as pairs of bytes, to
// carry.
void read_safetensors(std::string_view input) {
  using namespace formats::safetensors;
  auto files = unbundle(input);
  std::string file;
  append_value<std::uint64_t>(file, files["header"].size());
  file.append(files["header"]).append(files["data"]);
  read_file(input.starts_with(kFileMarker) ? file : input);
  if (!files.contains("tree")) return;
  attempt([&] {
    Contents contents = formats::safetensors::read_file(source_of(file));
    Envelope envelope{.tree = std::string(files["tree"]),
                      .fingerprint = fingerprint(numbered(contents.tensors))};
    for (Bytes ties = bytes_of(files["ties"]); ties.size() >= 2; ties = ties.subspan(2)) {
      envelope.copies.push_back({load<std::uint8_t>(ties.data()), load<std::uint8_t>(&ties[1])});
    }
    contents.metadata.set(kEnvelopeKey, to_text(envelope));
    contents.untouched = input.size() % 3 == 0;
    use(unflatten(std::move(contents), "input", options_for(input)));
  });
}

// As it is, and gzipped.
void read_burn(std::string_view input) {
  read_file(input);
  const auto produce = [&](io::Pieces pieces, Buffer& out) {
    for (const io::Piece& piece : pieces) {
      out.append(bytes_of(input).subspan(piece.offset, piece.size));
    }
  };
  read_file(written_by([&](OutputStream& output) {
    formats::gzip::deflate(io::Batches({input.size()}), kOneThread, produce, output);
  }));
}

// A bundle is laid out on disk, and read as one checkpoint and as a run.
void read_directory(std::string_view input) {
  static const io::Path directory =
      std::filesystem::temp_directory_path() / ("ckpt-fuzz-" + std::to_string(::getpid()));
  std::filesystem::create_directory(directory);
  write_files(directory, input);
  attempt([&] { use(open(directory, options_for(input))); });
  attempt([&] {
    const Catalog catalog =
        read_catalog(directory, {.reach = Reach::customary, .work = kOneThread});
    catalog.latest();
    catalog.best();
  });
  std::filesystem::remove_all(directory);
}

}  // namespace ckpt::fuzz
