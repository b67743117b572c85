// The table of formats: their names, and which code opens and writes each.
#pragma once

#include "formats/input.h"

namespace ckpt::formats {

// Both throw an error that says what the input is if it is no checkpoint.
Checkpoint open_file(Input input, const OpenOptions& options);
Checkpoint open_directory(const std::filesystem::path& directory, const OpenOptions& options);

// `options.format` is set. Does not commit.
void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

}  // namespace ckpt::formats
