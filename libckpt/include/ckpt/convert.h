// What `ckpt convert` does (docs/convert.md). Error messages name its flags.
#pragma once

#include <ckpt/burn.h>
#include <ckpt/checkpoint.h>
#include <ckpt/match.h>
#include <ckpt/select.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

enum class Weights : std::uint8_t { raw, ema };

// Changes to a tree, made in this order. One that finds nothing to work on is an error.
struct Edits {
  // Makes those weights the root, as a plain state dict.
  std::optional<Weights> weights{};
  Selection selection{};
  // For the floats of weights, and of what `selection` includes.
  std::optional<DType> dtype{};
  // These two work on whole dotted segments, in the keys of the maps that hold tensors.
  std::vector<std::string> strip_prefixes{};
  std::vector<Rename> renames{};

  bool empty() const {
    return !weights && selection.empty() && !dtype && strip_prefixes.empty() && renames.empty();
  }
};

// No tensor is read until the result is saved.
Checkpoint edit(Checkpoint checkpoint, const Edits& edits);

struct ConvertOptions {
  // By default the destination's extension decides.
  std::optional<Format> format{};
  Edits edits{};

  // To lay weights out for Burn: a record to fill, or `burn_layout` to do without one.
  std::filesystem::path like{};
  bool burn_layout = false;
  MatrixKinds matrix_kinds{};

  // If not 0, safetensors with more bytes of tensors than this become shards and an index.
  std::uint64_t max_shard_size = 0;
  std::filesystem::path base{};  // As in SaveOptions.
  bool replace = false;
  Work work{};
};

struct Conversion {
  std::filesystem::path source, destination;
  Format format;
  bool makes_directory = false;  // For the destination, if it is missing.
};

// An empty destination means the source's name with the new extension, and a directory means that
// name inside it. "-" is standard input or output.
Conversion plan_conversion(const std::filesystem::path& source,
                           const std::filesystem::path& destination, const ConvertOptions& options);
// Refuses sources whose results would replace one another, or a source.
std::vector<Conversion> plan_conversions(std::span<const std::filesystem::path> sources,
                                         const std::filesystem::path& directory,
                                         const ConvertOptions& options);

struct Converted {
  std::filesystem::path destination;  // The index, if there are shards.
  std::size_t shard_count = 0;
  std::uint64_t tensor_count = 0;
  std::uint64_t source_size = 0, size = 0;  // In bytes. A pipe's size may be unknown, and 0.
};

// Publishes nothing unless all that it read was intact. The source is never replaced, and the
// result is no more readable to others than the source is.
Converted convert(const Conversion& conversion, const ConvertOptions& options = {});

}  // namespace CKPT_PUBLIC ckpt
