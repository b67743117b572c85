// What a restore will copy where, worked out before anything is changed.
#pragma once

#include <ckpt/restore.h>

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/restore/survey.h"

namespace ckpt::restore {

struct Fill {
  Node stored;
  Node destination;  // A live tensor; the stored one is cast to its dtype.
  std::string path;
  // An older checkpoint might not overwrite it, so it is written only once all has proved intact.
  bool guarded = false;
  // The destination is new memory, which no part uses yet.
  bool fresh = false;
};

// Collects the decisions of the functions that walk a part beside its stored state.
class Plan {
 public:
  Plan(const Survey& all, const RestoreOptions& chosen, bool suffixes)
      : survey(all), options(chosen), by_suffix(suffixes) {}

  // `live` is to be overwritten with `stored`, which has its shape.
  void fill(const Node& live, const Node& stored, const std::string& path);
  // Whether `live` is already to be overwritten, with a tensor that is not tied to `stored`.
  bool fills_otherwise(const Node& live, const Node& stored) const;
  // A copy of `stored` whose tensors are to get new memory.
  Node adopt(const Node& stored, const std::string& path,
             std::optional<std::size_t> parameter = {});

  // `live` is what lacks a stored value. A tensor is excused if one tied to it is filled.
  void lacks(const Node& live, std::string path);
  void misshaped(const Shape& live, const Shape& stored, const std::string& path);
  // Throws if `match` is ambiguous.
  static void require_clear(const KeyMatch& match);

  // Throws unless the options allow all the differences that were found.
  void settle();
  // `state` with memory from `part` for each adopted tensor.
  Node allocate(const Node& state, Stateful& part);

  const Survey& survey;
  const RestoreOptions& options;
  const bool by_suffix;
  // Applies to the fills that follow.
  bool guarded = false;
  std::vector<Fill> fills;
  RestoreReport report;

 private:
  struct Adoption {
    Node stored;
    std::string path;
    std::optional<std::size_t> parameter;
  };

  void require_castable(const Tensor& tensor, DType live) const;
  void require_same_values(const Fill& first, const Node& stored) const;

  ByTensor<std::size_t> filled_, read_;  // Positions in `fills`, by live and by stored tensor.
  std::unordered_map<const void*, Adoption> adoptions_;
  std::vector<std::pair<Node, std::string>> lacking_;
  std::vector<std::string> shape_details_;
};

// A remedy for keys that do not match, starting with "; ", or nothing.
std::string prefix_remedy(std::span<const std::string> live, std::span<const std::string> stored);

// Each gives the tree for the part's load_state_dict(), still to be passed to Plan::allocate().
Node plan_tree(Plan& plan, const LivePart& part, const Node& stored);
Node plan_optimizer(Plan& plan, const LivePart& part, const Node& stored);

}  // namespace ckpt::restore
