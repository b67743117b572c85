// The steps of edit().
#pragma once

#include <ckpt/anatomy.h>
#include <ckpt/convert.h>

namespace ckpt::ops {

// The raw or averaged weights, as a plain state dict.
Node extract_weights(const Anatomy& anatomy, Weights which);

Node strip_prefixes(const Node& root, std::span<const std::string> prefixes);
Node rename_keys(const Node& root, std::span<const Rename> renames);

}  // namespace ckpt::ops
