// Reads checkpoints for the planner, before a rule relies on them.
#pragma once

#include <ckpt/retention.h>

#include <string_view>
#include <unordered_map>

namespace ckpt::catalog {

enum class Need : std::uint8_t { soundness, health };

class Checker {
 public:
  // Believes the catalog, and reads nothing.
  Checker() = default;
  // Notes what it learns in the entries of `catalog`.
  Checker(Catalog& catalog, Checks checks, Work work);

  // Whether the entry is usable, as far as reading what `need` calls for can tell.
  bool holds_up(const RunEntry& entry, Need need) const;
  // Spares reading all of an entry that has the same mask of infinities as `other`, say.
  bool is_no_healthier(const RunEntry& entry, const RunEntry& other) const;

 private:
  const Catalog* catalog_ = nullptr;
  std::unordered_map<std::string_view, RunEntry*> entries_;
  bool thorough_ = false;
  Work work_;
};

}  // namespace ckpt::catalog
