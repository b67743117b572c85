#pragma once

#include <ckpt/stream.h>

#include <memory>
#include <string>

#include "io/file.h"

namespace ckpt::io {

std::unique_ptr<InputStream> stream_of(File file);
std::unique_ptr<InputStream> stream_of(SourcePtr source, std::string name);
// Gives `head`, which was read from `rest`, and then the rest.
std::unique_ptr<InputStream> rejoin(std::string head, std::unique_ptr<InputStream> rest);

// Returns less than out.size() only at the end.
std::size_t read_fully(InputStream& input, MutableBytes out);

// Reads to the end, into memory if it is little and otherwise into a nameless file in `directory`.
SourcePtr spool(InputStream& input, const Path& directory);

// Throws `limit` for a file of more than `largest` bytes.
std::string read_file(const Path& path, std::uint64_t largest);

}  // namespace ckpt::io
