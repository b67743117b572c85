#pragma once

#include <ckpt/anatomy.h>

namespace ckpt::examine {

// As Anatomy::sections() gives them.
std::vector<Section> find_sections(const Checkpoint& checkpoint);

}  // namespace ckpt::examine
