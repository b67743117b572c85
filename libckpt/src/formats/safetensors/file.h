// A safetensors file as every program sees it: named tensors, and some text.
#pragma once

#include <ckpt/stream.h>
#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::safetensors {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct Contents {
  Map tensors{};   // By name; each is as_stored().
  Map metadata{};  // From text to text.
  // Whether the header is as write_file() left it. Other programs lose the mark when they save.
  bool untouched = false;
};

// The tensor that reading gives after writing this one; nothing if safetensors lacks its dtype.
std::optional<Tensor> as_stored(const Tensor& tensor);

bool looks_like_file(std::string_view head);
Contents read_file(const SourcePtr& file);
void write_file(const Contents& contents, OutputStream& output, const Work& work);

}  // namespace ckpt::formats::safetensors
