// What a checkpoint holds, leaf by leaf, and what looks wrong with it.
#pragma once

#include <ckpt/anatomy.h>
#include <ckpt/select.h>
#include <ckpt/statistics.h>

#include <optional>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// A tensor, a scalar, or a value that reads best whole: a list of scalars, a path, an empty map.
struct Item {
  std::string path{};
  Node node{};
  const Section* section = nullptr;

  // The first item with the same source, if that is another.
  const Item* tied_to = nullptr;
  // Its elements, if it is among a section's weights, is no known buffer, and is the first there
  // with its source.
  std::uint64_t parameters = 0;
  // For optimizer state, the key of its parameter, where that can be known.
  std::string state_of{};
  std::optional<Statistics> statistics{};

  const Tensor* tensor() const { return node.is(Kind::tensor) ? &node.tensor() : nullptr; }
  // None for a tied or a meta tensor.
  std::uint64_t own_bytes() const;
};

struct Totals {
  std::uint64_t tensors = 0, tied = 0, bytes = 0, parameters = 0;

  void add(const Item& item);
};

struct Finding {
  // "nan", "infinity", "all_zero", "orphan_state", "empty_average", "large_storage" or "lost".
  std::string_view kind;
  std::string path;
  std::string message;
};

struct InventoryOptions {
  Selection selection{};
  // Reads the selected tensors. Without it, no tensor data is read.
  bool statistics = false;
  // For a Burn optimizer's record, the model that was saved with it.
  Node model{};
  Work work{};
};

class Inventory {
 public:
  explicit Inventory(const Checkpoint& checkpoint, const InventoryOptions& options = {});
  Inventory(const Inventory&) = delete;
  Inventory& operator=(const Inventory&) = delete;

  const Anatomy& anatomy() const { return anatomy_; }
  // In the order of walk(). Without a selection they include all of tensors().
  const std::vector<Item>& items() const { return items_; }
  // Its parameters are those of the raw weights, or else of the first average.
  const Totals& totals() const { return totals_; }
  // The gravest kind first, and each kind in the order of the items.
  const std::vector<Finding>& findings() const { return findings_; }

 private:
  Anatomy anatomy_;
  std::vector<Item> items_;
  Totals totals_;
  std::vector<Finding> findings_;
};

}  // namespace CKPT_PUBLIC ckpt
