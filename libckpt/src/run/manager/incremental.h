#pragma once

#include <ckpt/retention.h>

#include <string>

namespace ckpt::manager {

// The checkpoint that the next one should store its differences from, or "" if it should stand
// alone. The next one is the last entry of `run`, and is not written yet.
std::string choose_base(const Series& run, const Policy& policy);

}  // namespace ckpt::manager
