#pragma once

#include "formats/input.h"

namespace ckpt::formats {

// Says what a file that no format recognises is, and what to do about it.
Error refusal(const Input& input);

}  // namespace ckpt::formats
