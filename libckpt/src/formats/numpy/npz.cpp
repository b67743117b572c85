// A .npz file is a zip of .npy files. When those alone would not give the tree back, ours has an
// appendix: a node table of (root, metadata) whose tensors are numbered by zip record.
#include <ckpt/walk.h>

#include <algorithm>
#include <unordered_set>

#include "container/node_table.h"
#include "core/fail.h"
#include "formats/numpy/descr.h"
#include "formats/numpy/npy.h"
#include "formats/numpy/numpy.h"
#include "formats/zip/archive.h"
#include "formats/zip/writer.h"

namespace ckpt::formats::numpy {
namespace {

constexpr std::string_view kExtension = ".npy";

bool is_array(const zip::Entry& entry) { return entry.name.ends_with(kExtension); }

bool is_npz(const zip::Archive& archive) {
  const auto is_pickle = [](const zip::Entry& entry) { return entry.name.ends_with("/data.pkl"); };
  const std::vector<zip::Entry>& entries = archive.entries();
  return entries.empty() ||
         (std::ranges::any_of(entries, is_array) && std::ranges::none_of(entries, is_pickle));
}

// As in numpy.load, a record that is no array is its bytes.
Node read_record(const zip::Archive& archive, const zip::Entry& entry) {
  return naming_path(entry.name, [&] {
    if (!is_array(entry)) return Node::bytes(archive.read(entry));
    return read_npy(archive.open(entry),
                    [&](std::size_t count) { return archive.peek(entry, count); });
  });
}

Node read_plain_tree(const zip::Archive& archive) {
  Map root;
  for (const zip::Entry& entry : archive.entries()) {
    Node value = read_record(archive, entry);
    if (entry.name.ends_with('/') && entry.size == 0) continue;
    const std::string_view stem = entry.name.substr(0, entry.name.size() - kExtension.size());
    root.set(is_array(entry) && !archive.find(stem) ? stem : entry.name, std::move(value));
  }
  return root;
}

void read_carried_tree(const zip::ArchivePtr& archive, std::string_view table, Checkpoint& out) {
  std::vector<SourcePtr> sources(archive->entries().size());
  const Node pair = container::decode_tree(table, [&](std::uint64_t number, const Tensor&) {
    if (number < sources.size() && !sources[number]) {
      const Node array = read_record(*archive, archive->entries()[number]);
      if (const Node* tensor = tensor_within(array)) sources[number] = tensor->tensor().source;
    }
    if (number >= sources.size() || !sources[number]) {
      fail(ErrorKind::corrupt, "its tree refers to an array that it does not have");
    }
    return sources[number];
  });
  expecting_structure("its tree", [&] {
    out.root = pair[0];
    out.metadata = pair[1].map();
  });
  out.audit = [archive, sources = std::move(sources)] {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!sources[i]) archive->open(archive->entries()[i])->check();
    }
  };
}

// Each array's path, as NumPy's users would write it.
class Names {
 public:
  std::string name_for(std::string_view path) {
    std::string name;
    for (std::size_t i = 0; i < path.size(); ++i) {
      const std::string_view pair = path.substr(i, 2);
      const bool is_escape = pair == "~0" || pair == "~1";
      name += pair == "~1" ? '/' : path[i];
      if (is_escape) ++i;
    }
    while (!is_fit(name) || !taken_.insert(name).second) name = fmt::format("arr_{}", unnamed_++);
    return name += kExtension;
  }

 private:
  // numpy.load would take the key "a.npy" to mean the array "a".
  static bool is_fit(const std::string& name) {
    return !name.empty() && name.size() + kExtension.size() <= zip::kLongestName &&
           !name.ends_with(kExtension) && printable(name) == name;
  }

  std::unordered_set<std::string> taken_;
  std::size_t unnamed_ = 0;
};

void require_numpy_dtype(const Tensor& tensor, const std::string& path) {
  if (code_of(tensor.dtype)) return;
  const DTypeInfo& dtype = info(tensor.dtype);
  const bool can_cast =
      dtype.type_class == DTypeClass::real && dtype.bits >= 8 && !dtype.name.ends_with("_x2");
  throw Error(ErrorKind::unsupported,
              fmt::format("npz cannot hold {}; {}leave it out with --exclude", dtype.name,
                          can_cast ? "cast it with --dtype float32, or " : ""))
      .at_path(path);
}

// Whether the records alone, read in order, make this tree.
bool is_plain(const Checkpoint& checkpoint, std::span<const zip::Member> members) {
  if (!checkpoint.metadata.empty() || !checkpoint.root.is(Kind::map)) return false;
  const auto is_record = [](const Map::Entry& entry, const zip::Member& member) {
    return entry.key.is(Kind::text) &&
           entry.key.as_text() + std::string(kExtension) == member.name &&
           entry.value.is(Kind::tensor) && entry.value.tensor().attributes.is(Kind::null);
  };
  const Map& root = checkpoint.root.map();
  return root.type.is(Kind::null) && std::ranges::equal(root, members, is_record);
}

}  // namespace

std::optional<Checkpoint> open(const Input& input, const OpenOptions& options) {
  if (input.head.starts_with(kMagic)) {
    const auto peek = [&](std::size_t count) {
      return slice(input.bytes, 0, std::min<std::uint64_t>(count, input.bytes->size()))->read_all();
    };
    return Checkpoint{.root = read_npy(input.bytes, peek), .format = Format::npy};
  }
  // torch.save's first record spares us reading its directory twice.
  if (!zip::is_archive(input) || zip::first_name(input).ends_with("/data.pkl")) {
    return std::nullopt;
  }
  const auto archive = std::make_shared<const zip::Archive>(input, options);
  if (!is_npz(*archive)) return std::nullopt;
  Checkpoint checkpoint{.format = Format::npz, .checksummed = archive->checksummed()};
  if (const std::optional<std::string> table = archive->appendix()) {
    read_carried_tree(archive, *table, checkpoint);
  } else {
    checkpoint.root = read_plain_tree(*archive);
  }
  return checkpoint;
}

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  std::vector<zip::Member> members;
  std::unordered_map<const Source*, std::size_t> numbers;
  Names names;
  walk(checkpoint.root, [&](const std::string& path, const Node& node) {
    if (node.is(Kind::tensor)) {
      if (!node.tensor().source) return true;
      require_numpy_dtype(node.tensor(), path);
    }
    std::optional<std::vector<SourcePtr>> parts = npy_parts(node);
    if (!parts) return true;
    const Node* tensor = tensor_within(node);
    if (tensor) numbers.try_emplace(tensor->tensor().source.get(), members.size());
    members.push_back({names.name_for(path), std::move(*parts)});
    return !tensor || tensor == &node;
  });
  std::string table;
  if (numbers.size() != members.size() || !is_plain(checkpoint, members)) {
    table = container::encode_tree(Node::tuple({checkpoint.root, checkpoint.metadata}),
                                   [&](const Tensor& tensor) {
                                     const auto found = numbers.find(tensor.source.get());
                                     if (found != numbers.end()) return found->second;
                                     fail(ErrorKind::mismatch, "metadata cannot hold tensors");
                                   });
  }
  zip::write(members, output, options.work, table);
}

}  // namespace ckpt::formats::numpy
