// Hugging Face directories: sharded models and Trainer checkpoints.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::huggingface {

inline constexpr std::string_view kIndexSuffix = ".index.json";

// A shard index (*.index.json), which stands for all its shards. Nothing for other content.
std::optional<Checkpoint> open(const Input& input, const OpenOptions& options);

// Nothing if the directory is of another kind.
std::optional<Checkpoint> open_directory(const std::filesystem::path& directory,
                                         const OpenOptions& options);

}  // namespace ckpt::formats::huggingface
