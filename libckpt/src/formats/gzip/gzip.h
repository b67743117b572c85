#pragma once

#include <ckpt/stream.h>

#include <functional>
#include <memory>
#include <string_view>

#include "io/pipeline.h"

namespace ckpt::formats::gzip {

inline constexpr std::string_view kMagic = "\x1f\x8b";

// The contents of a gzip file. Its CRC and length have been checked once read() has returned 0.
std::unique_ptr<InputStream> inflate(SourcePtr file);
// The same for bare deflate data, as in a zip file, which has no CRC of its own.
std::unique_ptr<InputStream> inflate_raw(SourcePtr data);

// Writes what `produce` appends for each batch as a single gzip member. Batches are deflated on all
// cores, each by itself, so the bytes do not depend on the number of threads.
void deflate(const io::Batches& batches, const Work& work,
             const std::function<void(io::Pieces pieces, Buffer& out)>& produce,
             OutputStream& output);

}  // namespace ckpt::formats::gzip
