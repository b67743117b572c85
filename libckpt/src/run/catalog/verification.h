// Reading the tensors of a catalog's entries; verify_entry() is in ckpt/run.h.
#pragma once

#include <ckpt/run.h>

#include "io/file.h"

namespace ckpt::catalog {

// Whether each tensor that is not finite in `other` is not in `entry` either. Reads only those.
bool shares_flaws(const io::Path& directory, const RunEntry& entry, const RunEntry& other);

}  // namespace ckpt::catalog
