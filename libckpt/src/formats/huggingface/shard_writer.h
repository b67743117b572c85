// Writing a model as transformers does: "model.safetensors" becomes the shards
// "model-00001-of-00003.safetensors", ... and the index "model.safetensors.index.json".
#pragma once

#include <ckpt/checkpoint.h>

namespace ckpt::formats::huggingface {

// The index, then the shards, that an earlier save to `path` left.
std::vector<std::filesystem::path> existing_shards(const std::filesystem::path& path);

struct Sharded {
  std::filesystem::path entrance;  // The index, or `path` itself if one file was enough.
  std::size_t shard_count = 0;
  std::uint64_t size = 0;
};

// No file gets its name until all are durable and `check` has passed, and the index comes last.
// With `options.replace`, what an earlier save left is removed, and a crash at any point leaves the
// old model or the new one.
Sharded save_sharded(const Checkpoint& checkpoint, const std::filesystem::path& path,
                     std::uint64_t largest_shard, const SaveOptions& options,
                     const std::function<void()>& check);

}  // namespace ckpt::formats::huggingface
