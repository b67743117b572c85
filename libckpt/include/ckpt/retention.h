// Deciding which checkpoints to keep, and removing the rest. docs/retention.md has the rules.
//
// After a save, a manager does:
//   Catalog catalog = read_catalog(directory);
//   Outcome outcome = carry_out(plan_with_checks(catalog, {.keep = 2, .run = id}, Checks::health));
#pragma once

#include <ckpt/run.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// A checkpoint stays if any rule keeps it. Each series is counted on its own.
struct Policy {
  std::uint64_t keep = 1;  // The newest; 0 is refused.
  // For each goal; one unless it is given.
  std::optional<std::uint64_t> keep_best{};
  // These take the place of what the run recorded.
  std::string metric{};
  std::optional<Mode> mode{};
  std::uint64_t keep_every = 0;  // Steps that are multiples of this.
  std::chrono::seconds keep_within{};
  // How many of those whose metric is still to come, the newest first.
  std::uint64_t keep_awaiting = 8;
  // If given, only this run loses checkpoints.
  std::string run{};
  // The present, unless it is given.
  std::optional<Time> now{};
};

struct Decision {
  RunEntry entry{};
  std::string series{};  // Its name.
  bool keep = true;
  std::vector<std::string> reasons{};  // Never empty.
};

struct Plan {
  std::filesystem::path directory{};
  // One for each entry, in the catalog's order.
  std::vector<Decision> decisions{};
  std::vector<Leftover> leftovers{};
  // What the user should know, such as that step order and time order disagree.
  std::vector<std::string> warnings{};

  // A file counts once, and only if its last hard link goes.
  std::uint64_t freed_bytes() const;
};

// Touches no file, and believes the catalog. Throws `mismatch` for a bad policy, and where a
// checkpoint would go although the best cannot be determined.
Plan plan(const Catalog& catalog, const Policy& policy);

enum class Checks : std::uint8_t {
  health,      // Reads only to look for NaN and infinity, which a ckz needs no reading for.
  everything,  // Verifies each checkpoint that the plan relies on.
};

// Like plan(), but reads checkpoints before relying on them, and notes the findings in `catalog`.
// Nothing is read in a series that loses nothing.
Plan plan_with_checks(Catalog& catalog, const Policy& policy, Checks checks, const Work& work = {});

struct Outcome {
  // As it was carried out: what was pinned, rewritten or needed since, and what could not be
  // removed, is now kept, with the reason.
  Plan plan{};
  std::vector<Error> failures{};
};

// Removes each checkpoint whole or not at all, and the leftovers. It throws nothing when a removal
// fails, never waits for another process, and takes what is already gone as removed.
Outcome carry_out(Plan plan);

struct CollectOptions {
  CatalogOptions catalog{};
  bool dry_run = false;
};

struct Collection {
  Catalog catalog{};
  Outcome outcome{};
};

// All of `ckpt gc`: catalog, plan with every check, and removal. Calls on one directory take turns.
// Unlike plan(), it refuses a policy that asks for a metric that no checkpoint has.
Collection collect(const std::filesystem::path& directory, const Policy& policy,
                   const CollectOptions& options = {});

}  // namespace CKPT_PUBLIC ckpt
