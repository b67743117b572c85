// `ckpt inspect` of a run directory.
#pragma once

#include <ckpt/source.h>

#include <filesystem>

namespace ckpt::cli {

struct RunViewOptions {
  bool json = false;
  // Reads the checkpoints, and names the last one before NaN appeared.
  bool stats = false;
  Work work{};
};

// Whether `path` is a directory that is not itself one checkpoint.
bool is_run_directory(const std::filesystem::path& path);

void print_run(const std::filesystem::path& directory, const RunViewOptions& options);

}  // namespace ckpt::cli
