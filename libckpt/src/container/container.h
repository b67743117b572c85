// The native format, .ckz, as the table of formats sees it. docs/format.md specifies it.
#pragma once

#include <ckpt/checkpoint.h>

#include <string_view>

namespace ckpt::container {

inline constexpr std::size_t kFileHeaderSize = 24;

bool has_magic(std::string_view head);
// Whether the file ends as a ckz does, whatever its start.
bool has_ending(const Source& file);

// `path` leads to the file's base; it is empty if the bytes are not a file in a directory.
Checkpoint open(const SourcePtr& file, const std::string& name, const std::filesystem::path& path,
                const OpenOptions& options);

// Whether the whole tree comes first and no chunk refers to another.
bool can_open_in_order(std::string_view head);
Checkpoint open_in_order(std::unique_ptr<InputStream> input, const OpenOptions& options);

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options);

}  // namespace ckpt::container
