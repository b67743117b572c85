#pragma once

#include <ckpt/inventory.h>

#include "ops/examine/parameters.h"

namespace ckpt::examine {

// As Inventory::findings() gives them, but for `selection` only.
std::vector<Finding> list_findings(const Map& metadata, const Anatomy& anatomy,
                                   std::span<const Item> items, const Slots& slots,
                                   const Selection& selection);

}  // namespace ckpt::examine
