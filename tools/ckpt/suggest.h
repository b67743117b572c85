#pragma once

#include <ckpt/error.h>

#include <span>
#include <string>

namespace ckpt::cli {

// "; did you mean X?" if one of `known` is close to `typed`, and otherwise nothing.
std::string suggest(const std::string& typed, std::span<const std::string> known);
// The same for an error about a file that does not exist.
std::string suggest_file(const Error& error);

}  // namespace ckpt::cli
