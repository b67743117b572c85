// Burn's records: MessagePack and JSON, plain or gzipped, and Burnpack.
#pragma once

#include "formats/input.h"

namespace ckpt::formats::burn {

// Nothing if the content is of another format.
std::optional<Checkpoint> open(const Input& input, const OpenOptions& options);

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

}  // namespace ckpt::formats::burn
