// "model-N.pt" and "optimizer-N.pt" are two series, but training resumes only from both at once.
#pragma once

#include <ckpt/retention.h>

#include "run/catalog/checker.h"

namespace ckpt::catalog {

// For each series of supplements, keeps the newest step at which it and the series beside it are
// all sound and healthy. `plan` has a decision for each entry of `catalog`, in its order.
void keep_companions(const Catalog& catalog, const Checker& checker, Plan& plan);

}  // namespace ckpt::catalog
