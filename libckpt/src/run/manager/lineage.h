// Which checkpoints of a directory are a manager's own.
#pragma once

#include <ckpt/manager.h>

#include <optional>
#include <set>
#include <string>

#include "io/file.h"
#include "run/catalog/recollection.h"

namespace ckpt::manager {

// Where the state in memory came from.
struct Lineage {
  std::string run{};
  // Another framework's checkpoint that the run was resumed from, and now collects as its own.
  std::string adopted{};
  // Found by reading them, which a catalog does not do.
  std::set<std::string> damaged{};
  // After a resume: the newest checkpoint that it saw, or "".
  std::optional<std::string> newest{};
};

// What a manager records beside Record.
inline constexpr std::string_view kRankKey = "rank";
inline constexpr std::string_view kAdoptedKey = "adopted";
inline constexpr std::string_view kDamagedKey = "damaged";

// The catalog, with what `lineage` knows. A directory that does not exist is empty.
Catalog catalog_of(const io::Path& directory, const Lineage& lineage,
                   catalog::Recollection* recollection = nullptr);

// The name of the first of Catalog::resume_order(), or "".
std::string newest_name(const Catalog& catalog);

std::optional<Goal> goal_of(const ManagerOptions& options);

// The best of `run`, or of the directory if the run has no checkpoints; null if there is none.
const RunEntry* best_of(const Catalog& catalog, const std::string& run,
                        const ManagerOptions& options);

Saved describe(const Catalog& catalog, const RunEntry& entry, const RunEntry* best);

}  // namespace ckpt::manager
