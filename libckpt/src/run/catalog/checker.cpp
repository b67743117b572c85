#include "run/catalog/checker.h"

#include "core/fail.h"
#include "run/catalog/verification.h"

namespace ckpt::catalog {

Checker::Checker(Catalog& catalog, Checks checks, Work work)
    : catalog_(&catalog), thorough_(checks == Checks::everything), work_(std::move(work)) {
  for (Series& series : catalog.series) {
    for (RunEntry& entry : series.entries) entries_[entry.name] = &entry;
  }
}

bool Checker::holds_up(const RunEntry& entry, Need need) const {
  if (!catalog_ || !entry.usable()) return entry.usable();
  RunEntry& noted = *entries_.at(entry.name);
  if (thorough_ || (need == Need::health && !noted.non_finite)) {
    verify_entry(catalog_->directory, noted, work_);
  }
  // A file is intact only if its base is.
  const bool has_base = noted.usable() && noted.files.size() == 1 && !noted.needs.empty();
  const auto base = has_base ? entries_.find(noted.needs[0]) : entries_.end();
  if (base == entries_.end()) return noted.usable();
  if (thorough_) verify_entry(catalog_->directory, *base->second, work_);
  if (base->second->usable()) return true;
  noted.condition = base->second->condition;
  noted.problem = fmt::format("its base {}: {}", base->first, base->second->problem);
  return false;
}

bool Checker::is_no_healthier(const RunEntry& entry, const RunEntry& other) const {
  if (entry.non_finite) return entry.non_finite >= other.non_finite;
  return catalog_ && entry.usable() && shares_flaws(catalog_->directory, entry, other);
}

}  // namespace ckpt::catalog
