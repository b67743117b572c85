#pragma once

#include "formats/zip/archive.h"

namespace ckpt::formats::zip {

// An uncompressed entry. Its CRC is put together from whatever ranges are read, by any threads in
// any order, so that checking takes no second pass.
SourcePtr open_stored(ArchivePtr archive, const Entry& entry);

}  // namespace ckpt::formats::zip
