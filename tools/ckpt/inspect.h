// The ways in which `ckpt inspect` shows one checkpoint.
#pragma once

#include <ckpt/inventory.h>
#include <ckpt/recover.h>

#include <string>
#include <vector>

#include "outline.h"
#include "report.h"

namespace ckpt::cli {

// The values of a selected tensor are shown up to this many.
inline constexpr std::size_t kMostValues = 1000;

struct Inspection {
  std::string name;
  const Checkpoint& checkpoint;
  const Inventory& inventory;

  bool statistics = false;
  bool selected = false;
  bool all = false;  // Nothing is folded or left out.
  bool by_size = false;
  std::size_t depth = kUnlimited;

  bool is_salvaged() const { return checkpoint.metadata.find(kRecoveredKey) != nullptr; }
};

void print_summary(const Inspection& inspection);
// The table of sections and their rows, in at most `room` lines unless the options ask for more.
void print_contents(const Inspection& inspection, std::size_t room);
Report report_of(const Inspection& inspection);

// "float32 [768, 768], tied to wte.weight"
std::string describe_tensor(const Item& item);
// A value that first_values() gave, with no more digits than its dtype holds.
std::string spell_value(const Node& value, DType dtype);

}  // namespace ckpt::cli
