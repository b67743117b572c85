// What a directory's .metadata file says: which values there are, and where their pieces lie.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::dcp {

struct Chunk {
  Shape offsets{}, sizes{};  // Within the tensor.
  std::string file{};
  // The bytes of that file that are a checkpoint; without a length, all from `start` on.
  std::uint64_t start = 0;
  std::optional<std::uint64_t> length{};
  // Where the chunk is in that checkpoint's root map; if null, it is the root.
  Node key{};
};

struct Item {
  std::string name;
  std::vector<Node> path{};        // Text is a map's key, and an integer a list's index.
  std::optional<Tensor> tensor{};  // Without a source. Other values have one chunk.
  std::vector<Chunk> chunks{};
};

// From PyTorch's pickle.
std::vector<Item> read_pickled_plan(const SourcePtr& file);
// From the tree of the ckz that libckpt writes in its place.
std::vector<Item> read_native_plan(const Node& root);

}  // namespace ckpt::formats::dcp
