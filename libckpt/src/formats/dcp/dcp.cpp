#include "formats/dcp/dcp.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/dcp/plan.h"
#include "formats/dcp/shards.h"
#include "io/directory.h"

namespace ckpt::formats::dcp {
namespace {

constexpr std::string_view kMetadataFile = ".metadata";
// Lightning keeps here what is neither weights nor optimizer state.
constexpr std::string_view kLightningFile = "meta.pt";
// Lists get None for the items that were not saved.
constexpr std::uint64_t kMostMissingItems = 1'000'000;

// Opens each file, and each checkpoint within a file, once.
class Store {
 public:
  Store(const io::Path& directory, const OpenOptions& options, Checkpoint& whole)
      : directory_(directory), options_(options), whole_(whole) {}

  Checkpoint open_whole(std::string_view name) { return open_part({.file = std::string(name)}); }

  Node value_of(const Chunk& chunk) {
    if (chunk.key.is(Kind::null)) return open_part(chunk).root;
    const auto [entry, is_new] = roots_.try_emplace({chunk.file, chunk.start});
    if (is_new) entry->second = open_part(chunk).root;
    const Node* value = entry->second.find(chunk.key);
    if (!value) fail(ErrorKind::corrupt, "{} does not hold {}", chunk.file, repr(chunk.key));
    if (!value->is(Kind::bytes)) return *value;
    return ckpt::open(own(value->as_bytes()), directory_ / chunk.file, options_).root;
  }

  std::function<void()> take_audit() {
    return [audits = std::move(audits_)] {
      for (const auto& audit : audits) audit();
    };
  }

 private:
  const SourcePtr& file(const std::string& name) {
    SourcePtr& source = files_[name];
    if (source) return source;
    if (!io::is_plain_name(name)) {
      fail(ErrorKind::corrupt, "its .metadata names the file {}, which is outside it", repr(name));
    }
    const std::optional<io::Status> status = io::status_of(directory_ / name);
    if (!status || status->type != io::Status::Type::file) {
      fail(ErrorKind::corrupt, "the file {} is missing", repr(name));
    }
    source = io::file_source(io::File::open(directory_ / name));
    whole_.files.push_back(directory_ / name);
    whole_.stored_size += source->size();
    return source;
  }

  Checkpoint open_part(const Chunk& chunk) {
    const SourcePtr& bytes = file(chunk.file);
    const std::string name = directory_ / chunk.file;
    const std::uint64_t rest = bytes->size() - std::min(bytes->size(), chunk.start);
    Checkpoint part = naming_file(name, [&] {
      return ckpt::open(slice(bytes, chunk.start, chunk.length.value_or(rest)), name, options_);
    });
    if (chunk.file != kMetadataFile) whole_.checksummed = whole_.checksummed && part.checksummed;
    if (part.audit) audits_.push_back(std::move(part.audit));
    return part;
  }

  const io::Path& directory_;
  const OpenOptions& options_;
  Checkpoint& whole_;
  std::map<std::string, SourcePtr> files_;
  std::map<std::pair<std::string, std::uint64_t>, Node> roots_;
  std::vector<std::function<void()>> audits_;
};

Node read_item(const Item& item, Store& store) {
  if (!item.tensor) return store.value_of(item.chunks[0]);
  Tensor tensor = *item.tensor;
  std::vector<Shard> shards;
  for (const Chunk& chunk : item.chunks) {
    const Node part = store.value_of(chunk);
    if (!part.is(Kind::tensor) || !part.tensor().source || part.tensor().dtype != tensor.dtype ||
        part.tensor().shape != chunk.sizes) {
      fail(ErrorKind::corrupt, "its shard in {} is not what .metadata describes", chunk.file);
    }
    tensor.attributes = part.tensor().attributes;
    shards.push_back({chunk.offsets, chunk.sizes, part.tensor().source});
  }
  tensor.source = join(tensor, std::move(shards));
  return tensor;
}

// Undoes the flattening that PyTorch does before it saves.
class TreeBuilder {
 public:
  Node& root() { return root_; }

  void insert(const Item& item, Node value) {
    const std::vector<Node> path = item.path.empty() ? std::vector<Node>{item.name} : item.path;
    require_depth(path.size());
    Node* place = &root_;
    for (const Node& step : path) {
      if (place->is(Kind::null)) *place = graph_.add(step.is(Kind::text) ? Map() : Node::list());
      place = step.is(Kind::text) ? &entry_of(place->map(), step) : &item_of(*place, step);
    }
    if (!place->is(Kind::null)) fail(ErrorKind::mismatch, "two values have one path");
    *place = std::move(value);
  }

  Node seal() { return graph_.seal(root_); }

 private:
  static Node& entry_of(Map& map, const Node& key) {
    Node* existing = map.find(key);
    return existing ? *existing : map.set(key, {});
  }

  Node& item_of(Node& list, const Node& index) {
    std::vector<Node>& items = list.items();
    const std::uint64_t position = index.as_unsigned();
    if (position >= items.size()) {
      if (position - items.size() > missing_left_) {
        fail(ErrorKind::limit, "its lists lack more than {} items", kMostMissingItems);
      }
      missing_left_ -= position - items.size();
      items.resize(position + 1);
    }
    return items[position];
  }

  Graph graph_;
  Node root_ = Map();
  std::uint64_t missing_left_ = kMostMissingItems;
};

// For a directory that has no .metadata.
void refuse_if_distributed(const io::Path& directory) {
  const std::vector<std::string> names = io::list_directory(directory);
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with("__") && name.ends_with(ending);
    });
  };
  if (has(kMetadataFile)) {
    fail(
        ErrorKind::unsupported,
        "is a distributed checkpoint saved with use_collectives=False, whose ranks each have their "
        "own metadata; load it with PyTorch and save it with collectives");
  }
  if (has(".distcp") || has(".ckz")) {
    fail(ErrorKind::corrupt,
         "is a distributed checkpoint without its .metadata file; its save or copy never finished");
  }
}

}  // namespace

std::optional<Checkpoint> open_directory(const std::filesystem::path& directory,
                                         const OpenOptions& options) {
  const std::optional<io::Status> status = io::status_of(directory / kMetadataFile);
  if (!status || status->type != io::Status::Type::file) {
    refuse_if_distributed(directory);
    return std::nullopt;
  }
  Checkpoint checkpoint{.format = Format::dcp, .checksummed = true};
  Store store(directory, options, checkpoint);
  const Checkpoint metadata = store.open_whole(kMetadataFile);
  checkpoint.metadata = metadata.metadata;
  TreeBuilder tree;
  for (const Item& item : read_plan(metadata)) {
    try {
      expecting_structure("its .metadata", [&] { tree.insert(item, read_item(item, store)); });
    } catch (const Error& error) {
      throw error.at_path(item.name);
    }
  }
  if (io::status_of(directory / kLightningFile)) {
    Node rest = store.open_whole(kLightningFile).root;
    if (!rest.is(Kind::map)) rest = Map{{kLightningFile, rest}};
    Map& root = tree.root().map();
    for (const auto& [key, value] : rest.map()) {
      if (!root.find(key)) root.set(key, value);
    }
  }
  checkpoint.root = tree.seal();
  checkpoint.audit = store.take_audit();
  return checkpoint;
}

}  // namespace ckpt::formats::dcp
