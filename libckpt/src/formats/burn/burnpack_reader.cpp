#include <algorithm>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/burn/annex.h"
#include "formats/burn/burnpack.h"
#include "formats/burn/nest.h"
#include "formats/burn/syntax.h"
#include "formats/burn/vocabulary.h"

namespace ckpt::formats::burn {
namespace {

struct Entry {
  std::string name;
  Node dtype{}, shape{};
  std::uint64_t start = 0, end = 0;
  std::optional<std::uint64_t> id{};
};

struct Header {
  std::vector<Entry> tensors;  // In the order of their bytes.
  Node strings = Map(), scalars = Map();
  std::optional<std::string> annex;
  std::uint64_t end = 0;
};

Entry read_entry(Decoder& decoder, TreeReader& reader) {
  Entry entry{.name = std::string(decoder.next_key().text)};
  Node offsets;
  for (Token fields = reader.open_map(); decoder.more(fields);) {
    const std::string key(decoder.next_key().text);
    Node value = reader.read(decoder.next());
    if (key == "param_id" && !value.is(Kind::null)) entry.id = value.as_unsigned();
    if (key == "dtype") entry.dtype = value;
    if (key == "shape") entry.shape = value;
    if (key == "data_offsets") offsets = value;
  }
  entry.start = offsets[0].as_unsigned();
  entry.end = offsets[1].as_unsigned();
  return entry;
}

Header read_header(const Input& input) {
  const std::string prefix = slice(input.bytes, 0, kBurnpackPrefixSize)->read_all();
  if (const auto version = load<std::uint16_t>(&prefix[4]); version != kBurnpackVersion) {
    fail(ErrorKind::unsupported, "is Burnpack version {}; a newer libckpt may read it", version);
  }
  const auto size = load<std::uint32_t>(&prefix[6]);
  Cursor cursor(slice(input.bytes, prefix.size(), size), false);
  const auto decoder = cbor_decoder(cursor);
  TreeReader reader(*decoder);
  Header header{.end = prefix.size() + size};
  bool has_tensors = false;
  for (Token sections = reader.open_map(); decoder->more(sections);) {
    const Node key = reader.read_key();
    if (key == Node("tensors")) {
      has_tensors = true;
      for (Token tensors = reader.open_map(); decoder->more(tensors);) {
        header.tensors.push_back(read_entry(*decoder, reader));
      }
    } else if (key == Node(kAnnexKey)) {
      header.annex = reader.read_all_bytes(decoder->next());
    } else {
      const Node value = reader.read(decoder->next());
      if (key == Node("metadata")) header.strings = value.map();
      if (key == Node("scalars")) header.scalars = value.map();
    }
  }
  if (!has_tensors || !decoder->at_end()) decoder->fail_malformed("not one Burnpack header");
  std::ranges::stable_sort(header.tensors, {},
                           [](const Entry& entry) { return std::pair(entry.start, entry.end); });
  return header;
}

// Burn 0.19 left no padding, under the same version number. A padded file that was cut short can
// have the same size, but it has zeros after its header.
std::uint64_t data_start(const Header& header, const SourcePtr& file) {
  const std::uint64_t size = header.tensors.empty() ? 0 : header.tensors.back().end;
  const std::uint64_t padded = aligned(header.end);
  if (file->size() - header.end != size) return size == 0 ? header.end : padded;
  const Node* version = header.strings.find("version");
  if (version && version->as_text().starts_with("0.19")) return header.end;
  const std::string gap = slice(file, header.end, std::min(size, padded - header.end))->read_all();
  return gap.empty() || gap.find_first_not_of('\0') != gap.npos ? header.end : padded;
}

std::vector<SourcePtr> locate_tensors(const Header& header, const SourcePtr& file) {
  const std::uint64_t start = data_start(header, file);
  std::vector<SourcePtr> sources;
  std::uint64_t previous_end = 0;
  for (const Entry& entry : header.tensors) {
    if (entry.start < previous_end || entry.end < entry.start) {
      throw Error(ErrorKind::corrupt, "its bytes overlap another tensor's").at_path(entry.name);
    }
    if (entry.end > file->size() || start + entry.end > file->size()) {
      throw Error(ErrorKind::corrupt, "truncated: the file ends before this tensor does")
          .at_path(entry.name);
    }
    sources.push_back(slice(file, start + entry.start, entry.end - entry.start));
    previous_end = entry.end;
  }
  return sources;
}

// Gives the tree that a record of the same model or optimizer has, without its constants.
Node build_tree(const Header& header, std::span<const SourcePtr> sources) {
  // An optimizer's names start with a parameter's id in decimal.
  const auto state_name = [&](const std::string& name) -> std::optional<std::string> {
    const std::string first = name.substr(0, name.find('.'));
    const std::optional<std::uint64_t> id = decimal(first);
    if (!id || !header.scalars.find(join_name(first, kRankKey))) return std::nullopt;
    return id_text(*id) + name.substr(first.size());
  };
  std::vector<Child> named;
  for (const Entry& entry : header.tensors) {
    Node node = naming_path(entry.name, [&] {
      return expecting_structure("the tensor", [&] {
        return Node(make_tensor(sources[named.size()], entry.shape, entry.dtype));
      });
    });
    const std::optional<std::string> state = state_name(entry.name);
    if (!state) {
      set_parameter_id(node.tensor(), entry.id ? id_text(*entry.id) : id_for_name(entry.name));
    }
    named.push_back({state.value_or(entry.name), std::move(node)});
  }
  for (const auto& [name, tagged] : header.scalars.map()) {
    if (tagged.map().size() != 1 || !tagged.map().begin()->value.is_scalar()) {
      fail(ErrorKind::corrupt, "the scalar {} is malformed", repr(name));
    }
    named.push_back(
        {state_name(name.as_text()).value_or(name.as_text()), tagged.map().begin()->value});
  }
  if (named.empty()) return {};
  if (std::optional<Node> nested = nest(named, Gaps::null)) return *nested;
  Map flat;
  for (const Child& child : named) flat.set(child.name, child.node);
  if (flat.size() < named.size()) fail(ErrorKind::corrupt, "its header repeats a name");
  return flat;
}

}  // namespace

Checkpoint read_burnpack(const Input& input) {
  return expecting_structure("its header", [&] {
    const Header header = read_header(input);
    const std::vector<SourcePtr> sources = locate_tensors(header, input.bytes);
    Checkpoint checkpoint{.metadata = {{kBurnKey, header.strings}}, .format = Format::bpk};
    Annex annex;
    for (const Entry& entry : header.tensors) annex.note_name(entry.name);
    for (const SourcePtr& source : sources) annex.note_bytes(source);
    if (!header.annex || !annex.restore(*header.annex, checkpoint)) {
      checkpoint.root = Graph().seal(build_tree(header, sources));
    }
    return checkpoint;
  });
}

}  // namespace ckpt::formats::burn
