// Keeping the base of a file that stores only differences.
#pragma once

#include <ckpt/checkpoint.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace ckpt::container {

// The name of the base that a file needs; empty if it needs none or is no ckz. It reads only the
// start of the file. A writer holds a shared lock on its base until it has published, so whoever
// removes a file first locks it exclusively and only then asks who needs it.
std::string base_of(const std::filesystem::path& file);

// The names of the files in its directory that need `file` as their base.
std::vector<std::string> dependants_of(const std::filesystem::path& file);

// The file to predict from when asked for `wanted`: that one, or its own base, for there are no
// chains.
std::filesystem::path full_base(const std::filesystem::path& wanted);

// Starts the file for a save. Refuses to replace a base that is needed, and holds `options.base`
// until the file is published or abandoned.
std::unique_ptr<OutputStream> open_destination(const std::filesystem::path& path,
                                               const SaveOptions& options);

}  // namespace ckpt::container
