#pragma once

#include <ckpt/stream.h>

#include <memory>

#include "io/file.h"

namespace ckpt::io {

struct OutputOptions {
  bool replace = true;
  std::filesystem::perms permissions = std::filesystem::perms(0666);
};

// A file that appears, whole and durable, on commit(). "-", pipes and devices are written as they
// are. Small writes are gathered.
std::unique_ptr<OutputStream> open_output(const Path& path, const OutputOptions& options = {});

class Temporary;
// For files that are published together: creates `temporary` and makes its contents durable.
void stage(Temporary& temporary, std::filesystem::perms permissions,
           const std::function<void(OutputStream&)>& write);

// Atomically and durably.
void write_file(const Path& path, std::string_view contents);

// Writes the sources one after the other, reading them on all cores.
void write_sources(std::span<const SourcePtr> sources, OutputStream& output, const Work& work);

}  // namespace ckpt::io
