// What --metric and --mode mean for a series.
#pragma once

#include <ckpt/retention.h>

#include <optional>

namespace ckpt::catalog {

// The goal that the policy puts in place of those that the series recorded, if any.
std::optional<Goal> chosen_goal(const Series& series, const Policy& policy);

// Throws if the policy asks for a best that no checkpoint of the catalog could be.
void require_goal(const Catalog& catalog, const Policy& policy);

}  // namespace ckpt::catalog
