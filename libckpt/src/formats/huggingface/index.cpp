// Reads a shard index, and the shards that it names, as one state dict.
#include <ckpt/json.h>
#include <ckpt/walk.h>

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "formats/huggingface/huggingface.h"
#include "formats/huggingface/parts.h"
#include "formats/safetensors/envelope.h"
#include "formats/safetensors/safetensors.h"
#include "formats/table.h"
#include "io/directory.h"

namespace ckpt::formats::huggingface {
namespace {

using io::Path;

constexpr std::uint64_t kLargestIndex = 256 << 20;

bool looks_like_index(const Input& input) {
  const auto has = [&](std::string_view text) {
    return input.head.find(text) != std::string::npos;
  };
  const std::size_t start = input.head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start == std::string::npos || input.head[start] != '{') return false;
  // A Burn record begins with "metadata" too, and names its float type there.
  if (has("\"float\"")) return false;
  return has("\"weight_map\"") || has("\"total_size\"") || input.name.ends_with(kIndexSuffix);
}

Checkpoint open_shard(const Path& directory, const std::string& name, const OpenOptions& options) {
  if (!io::is_plain_name(name)) {
    fail(ErrorKind::corrupt, "the index names the shard {}, which is outside its directory",
         repr(name));
  }
  const Path path = directory / name;
  if (!io::is_file(io::status_of(path))) {
    fail(ErrorKind::corrupt, "the shard {} is missing; the save or download never finished", name);
  }
  // Without its path, a shard cannot be an index that leads back here.
  Checkpoint shard = open_file({io::file_source(io::File::open(path)), path}, options);
  if (!shard.root.is(Kind::map)) fail(ErrorKind::corrupt, "the shard {} is no state dict", name);
  shard.files = {path};
  return shard;
}

// Like transformers, this also takes the tensors that the index does not list.
void merge(const Map& shard, const std::string& name, const Map& weight_map, Map& merged) {
  for (const auto& [key, value] : shard) {
    const Node* home = weight_map.find(key);
    if (home && home->as_text() != name) continue;
    if (merged.find(key)) fail(ErrorKind::corrupt, "two shards hold {}", repr(key));
    merged.set(key, value);
  }
}

bool is_named_tensor(const Map::Entry& entry) {
  return entry.key.is(Kind::text) && entry.value.is(Kind::tensor) && entry.value.tensor().source;
}

Checkpoint open_index(const Input& input, const Node& index, const OpenOptions& options) {
  const Map& weight_map = index["weight_map"].map();
  std::set<std::string> names;
  for (const Map::Entry& entry : weight_map) names.insert(entry.value.as_text());

  Parts parts;
  parts.add({.checksummed = true, .stored_size = input.bytes->size()});
  safetensors::Contents contents{.metadata = safetensors::default_metadata()};
  for (const std::string& name : names) {
    const Checkpoint shard = open_shard(input.path.parent_path(), name, options);
    merge(shard.root.map(), name, weight_map, contents.tensors);
    const Node* own = shard.metadata.find(safetensors::kForeignKey);
    if (own && name == *names.begin()) contents.metadata = own->map();
    parts.add(shard);
  }
  for (const auto& [key, name] : weight_map) {
    if (contents.tensors.find(key)) continue;
    throw Error(ErrorKind::corrupt, fmt::format("is not in {}, as the index says", name.as_text()))
        .at_path(escape_key(key.as_text()));
  }
  contents.metadata.erase(safetensors::kEnvelopeKey);
  const Node* about = index.find("metadata");
  const Node* envelope = about ? about->find(safetensors::kEnvelopeKey) : nullptr;
  if (envelope && std::ranges::all_of(contents.tensors, is_named_tensor)) {
    contents.metadata.set(safetensors::kEnvelopeKey, *envelope);
  }
  return std::move(parts).finish(safetensors::unflatten(std::move(contents), input.name, options),
                                 Format::sharded);
}

}  // namespace

std::optional<Checkpoint> open(const Input& input, const OpenOptions& options) {
  if (!looks_like_index(input)) return std::nullopt;
  if (input.bytes->size() > kLargestIndex) {
    fail(ErrorKind::limit, "is a shard index larger than the limit of {} bytes", kLargestIndex);
  }
  const Node index = parse_json(input.bytes->read_all());
  if (!index.find("weight_map")) return std::nullopt;
  if (input.path.empty()) {
    fail(ErrorKind::unsupported, "is the index of a sharded model, which opens only by its path");
  }
  return expecting_structure("the index", [&] { return open_index(input, index, options); });
}

}  // namespace ckpt::formats::huggingface
