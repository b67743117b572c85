#pragma once

#include <ckpt/stream.h>

namespace CKPT_PUBLIC ckpt {

// A file that appears or is replaced, whole and durable, on commit(). "-" is standard output.
std::unique_ptr<OutputStream> create_file(const std::filesystem::path& path);

}  // namespace CKPT_PUBLIC ckpt
