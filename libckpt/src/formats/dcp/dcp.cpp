#include "formats/dcp/dcp.h"

#include <algorithm>

#include "core/fail.h"
#include "core/graph.h"
#include "formats/dcp/plan.h"
#include "formats/dcp/shards.h"
#include "formats/dcp/store.h"
#include "io/directory.h"
#include "io/temporary.h"

namespace ckpt::formats::dcp {
namespace {

constexpr std::string_view kMetadataFile = ".metadata";
// Lightning keeps here what is neither weights nor optimizer state.
constexpr std::string_view kLightningFile = "meta.pt";
// Lists get None for the items that were not saved.
constexpr std::uint64_t kMostMissingItems = 1'000'000;

std::vector<Item> read_plan(Store& store, Map& metadata) {
  const SourcePtr file = store.file(std::string(kMetadataFile));
  // Every pickle that PyTorch writes starts with the PROTO instruction.
  if (file->size() > 0 && slice(file, 0, 1)->read_all() == "\x80") return read_pickled_plan(file);
  Checkpoint native = store.open_part({.file = std::string(kMetadataFile)});
  metadata = std::move(native.metadata);
  return read_native_plan(native.root);
}

Node read_item(const Item& item, Store& store) {
  if (!item.tensor) return store.value_of(item.chunks[0]);
  Tensor tensor = *item.tensor;
  std::vector<Shard> shards;
  shards.reserve(item.chunks.size());
  for (const Chunk& chunk : item.chunks) {
    shards.push_back({chunk.offsets, chunk.sizes, store.shard_of(chunk, tensor.dtype)});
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
  const auto is_half_written = [](const std::string& name) {
    return name.starts_with(".__") && io::is_temporary_name(name);
  };
  if (has(".distcp") || has(".ckz") || std::ranges::any_of(names, is_half_written)) {
    fail(ErrorKind::corrupt,
         "is a distributed checkpoint without its .metadata file; its save or copy never finished");
  }
}

}  // namespace

std::optional<Checkpoint> open_directory(const std::filesystem::path& directory,
                                         const OpenOptions& options) {
  if (!io::is_file(io::status_of(directory / kMetadataFile))) {
    refuse_if_distributed(directory);
    return std::nullopt;
  }
  Checkpoint checkpoint{.format = Format::dcp, .checksummed = true};
  Store store(directory, options, checkpoint);
  TreeBuilder tree;
  for (const Item& item : expecting_structure(
           "its .metadata", [&] { return read_plan(store, checkpoint.metadata); })) {
    try {
      expecting_structure("its .metadata", [&] { tree.insert(item, read_item(item, store)); });
    } catch (const Error& error) {
      throw error.at_path(item.name);
    }
  }
  if (io::status_of(directory / kLightningFile)) {
    Node rest = store.open_part({.file = std::string(kLightningFile)}).root;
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
