#pragma once

#include <ckpt/tree.h>

#include "core/bytes.h"

namespace ckpt::manager {

// A copy of `state` whose tensors lie in `memory`, which grows if it must.
Node capture(const Node& state, Buffer& memory, unsigned threads);

}  // namespace ckpt::manager
