// From a tree to named tensors.
#include <ckpt/walk.h>
#include <simdjson.h>

#include <algorithm>
#include <unordered_map>

#include "container/node_table.h"
#include "core/fail.h"
#include "formats/safetensors/envelope.h"
#include "formats/safetensors/safetensors.h"

namespace ckpt::formats::safetensors {
namespace {

bool is_json_text(const Node& node) {
  return node.is(Kind::text) && simdjson::validate_utf8(node.as_text());
}

bool is_usable_name(const Node& key) { return is_json_text(key) && key.as_text() != kMetadataKey; }

// Whether a file with no envelope gives this very tree back.
bool is_plain(const Node& root) {
  if (!root.is(Kind::map) || !root.map().type.is(Kind::null)) return false;
  std::vector<const Source*> sources;
  for (const auto& [key, value] : root.map()) {
    if (!is_usable_name(key) || !value.is(Kind::tensor)) return false;
    const Tensor& tensor = value.tensor();
    if (!tensor.source || !tensor.attributes.is(Kind::null)) return false;
    const std::optional<Tensor> stored = as_stored(tensor);
    if (!stored || stored->dtype != tensor.dtype) return false;
    sources.push_back(tensor.source.get());
  }
  std::ranges::sort(sources);
  return std::ranges::adjacent_find(sources) == sources.end();
}

// The tensors of a tree under the names that they get in the file.
class Namer {
 public:
  explicit Namer(const Node& root) {
    std::size_t position = 0;
    if (root.is(Kind::tensor)) add("tensor", "", root);
    for (const Child& child : children(root)) {
      const bool is_entry = root.is(Kind::map) && position < root.map().size();
      const Node key = is_entry ? root.map().begin()[position++].key : Node();
      walk(child.node, [&](const std::string& below, const Node& node) {
        if (!node.is(Kind::tensor)) return true;
        const std::string path = join_path(child.name, below);
        add(below.empty() && key.is(Kind::text) ? key : Node(path), path, node);
        return true;
      });
    }
  }

  Map stored;
  std::vector<const Tensor*> originals;  // One for each entry of `stored`.

 private:
  void add(Node name, const std::string& path, const Node& node) {
    const Tensor& tensor = node.tensor();
    if (!tensor.source) return;
    if (!is_json_text(name)) name = printable(name.as_text());
    while (name.as_text() == kMetadataKey || stored.find(name)) {
      name = fmt::format("{}~{}", name.as_text(), stored.size());
    }
    std::optional<Tensor> plain = as_stored(tensor);
    stored.set(name, plain ? std::move(*plain) : as_bytes(tensor, path));
    originals.push_back(&tensor);
  }

  // Other programs would take a tensor at the top level for what its name says.
  static Tensor as_bytes(const Tensor& tensor, const std::string& path) {
    if (path.find('/') != path.npos) return {DType::uint8, {tensor.byte_size()}, tensor.source};
    const bool is_complex = info(tensor.dtype).type_class == DTypeClass::complex;
    throw Error(
        ErrorKind::unsupported,
        fmt::format("safetensors cannot hold {}; {}leave it out with --exclude, or use "
                    "--to ckz",
                    name(tensor.dtype), is_complex ? "cast it with --dtype complex64, " : ""))
        .at_path(path);
  }
};

Envelope describe(const Node& root, const Namer& named) {
  const std::vector<const Map::Entry*> entries = numbered(named.stored);
  Envelope envelope{.fingerprint = fingerprint(entries)};
  std::unordered_map<const void*, std::uint64_t> number_of;  // For both tensors and sources.
  number_of.reserve(2 * entries.size());
  for (std::uint64_t number = 0; number < entries.size(); ++number) {
    const Tensor* tensor = named.originals[entries[number] - &*named.stored.begin()];
    number_of.try_emplace(tensor, number);
    const auto [first, is_new] = number_of.try_emplace(tensor->source.get(), number);
    if (!is_new) envelope.copies.push_back({number, first->second});
  }
  envelope.tree = container::encode_tree(root, [&](const Tensor& tensor) {
    const auto found = number_of.find(&tensor);
    if (found == number_of.end()) fail(ErrorKind::mismatch, "a cycle leads out of the tree");
    return found->second;
  });
  return envelope;
}

// Takes the file's own `__metadata__` out of `metadata`, if it can stand in a header.
Map take_foreign(Map& metadata) {
  const Node* foreign = metadata.find(kForeignKey);
  const auto is_text_pair = [](const Map::Entry& entry) {
    return is_json_text(entry.key) && is_json_text(entry.value);
  };
  if (!foreign || !foreign->is(Kind::map) || !std::ranges::all_of(foreign->map(), is_text_pair)) {
    return default_metadata();
  }
  Map taken = foreign->map();
  // An envelope that no longer fitted its file travels on inside the new one.
  if (!taken.erase(kEnvelopeKey)) metadata.erase(kForeignKey);
  return taken;
}

}  // namespace

Contents flatten(const Checkpoint& checkpoint) {
  Map metadata = checkpoint.metadata;
  Contents contents{.metadata = take_foreign(metadata)};
  if (metadata.empty() && is_plain(checkpoint.root)) {
    contents.tensors = checkpoint.root.map();
    return contents;
  }
  Namer named(checkpoint.root);
  Envelope envelope = describe(checkpoint.root, named);
  envelope.metadata = std::move(metadata);
  contents.tensors = std::move(named.stored);
  contents.metadata.set(kEnvelopeKey, to_text(envelope));
  contents.untouched = true;
  return contents;
}

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  write_file(flatten(checkpoint), output, options.work);
}

}  // namespace ckpt::formats::safetensors
