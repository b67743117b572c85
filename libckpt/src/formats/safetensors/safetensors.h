// The safetensors format, which holds any tree as docs/formats/safetensors.md describes.
#pragma once

#include "formats/input.h"
#include "formats/safetensors/file.h"

namespace ckpt::formats::safetensors {

// The key of Checkpoint::metadata for a file's own `__metadata__`.
inline constexpr std::string_view kForeignKey = "safetensors";

// Nothing if the content is of another format.
std::optional<Checkpoint> open(const Input& input, const OpenOptions& options);

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

// The two steps on their own, for models in several files.
Contents flatten(const Checkpoint& checkpoint);
Checkpoint unflatten(Contents contents, const std::string& file, const OpenOptions& options);

// What transformers writes, and older releases of it demand. It is written unless the checkpoint
// has other `__metadata__`, and so need not be kept.
inline Map default_metadata() { return {{"format", "pt"}}; }

}  // namespace ckpt::formats::safetensors
