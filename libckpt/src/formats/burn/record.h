// Records: {"metadata": envelope, "item": tree, "_b": []} in MessagePack or JSON, perhaps gzipped.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::burn {

// The envelope's "settings" in a record whose tree is not in Burn's names and layouts. Its item
// only shows the tree, which is read from the annex.
inline constexpr std::string_view kForeignSettings = "NotABurnModule";
// Lists the tensors that such an item has no place for, like the scales of quantized ones.
inline constexpr std::string_view kUnshownKey = "libckpt_tensors";

inline bool is_json(Format format) { return format == Format::json || format == Format::json_gz; }
inline bool is_gzipped(Format format) {
  return format == Format::mpk_gz || format == Format::json_gz;
}

// Nothing if the document turns out to be no record.
std::optional<Checkpoint> read_record(const Input& input, Format format,
                                      const OpenOptions& options);

void write_record(const Checkpoint& checkpoint, Format format, OutputStream& output,
                  const Work& work);

}  // namespace ckpt::formats::burn
