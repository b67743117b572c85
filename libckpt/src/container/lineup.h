// Searching blobs of one element count for the one that resembles another, by a glimpse of each.
#pragma once

#include <ckpt/source.h>

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

namespace ckpt::container {

// What is compared in place of a blob.
struct Likeness {
  std::uint32_t number = 0;
  const Source* source = nullptr;
  DType dtype = DType::uint8;
  std::string_view path{};
  std::string glimpse{};  // A few elements from its middle.

  void take_glimpse();
  std::uint64_t element_count() const;
  // How well `reference` predicts it; not positive where prediction does not pay.
  int gain_from(const Likeness& reference) const;
};

// It keeps pointers to what is added. The time for all searches is in proportion to the bytes.
class Lineup {
 public:
  // A blob can be found as a twin, as the nearest, or as both.
  void add_twin(const Likeness& blob);
  void add_candidate(const Likeness& blob);

  // The first that looks equal, or null.
  const Likeness* twin_of(const Likeness& blob) const;
  // The allowed candidate that predicts it best, or null if none pays.
  const Likeness* nearest_to(const Likeness& blob,
                             const std::function<bool(const Likeness&)>& is_allowed);

 private:
  std::unordered_map<std::string_view, const Likeness*> by_glimpse_;
  std::vector<const Likeness*> candidates_;
  std::unordered_map<std::string, std::vector<std::size_t>> positions_by_name_;
  // Lists of copies follow the order of the weights, so the search goes on after the last find.
  std::size_t cursor_ = 0;
  // Comparisons to spare for when that fails, as it does after frozen layers.
  std::size_t spare_ = 0;
};

}  // namespace ckpt::container
