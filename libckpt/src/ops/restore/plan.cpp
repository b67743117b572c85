#include "ops/restore/plan.h"

#include <ckpt/cast.h>
#include <ckpt/walk.h>
#include <fmt/ranges.h>

#include "core/fail.h"
#include "core/text.h"

namespace ckpt::restore {

void Plan::fill(const Node& live, const Node& stored, const std::string& path) {
  const auto [earlier, is_first] = filled_.emplace(live, fills.size());
  naming_path(path, [&, position = earlier->second] {
    require_castable(stored.tensor(), live.tensor().dtype);
    if (position < fills.size()) require_same_values(fills[position], stored);
  });
  if (!is_first) return;
  const auto [twin, is_new] = read_.emplace(stored, fills.size());
  if (!is_new && stored.tensor().element_count() > 1) {
    report.notes.push_back(
        fmt::format("{} and {} are tied in the checkpoint, but not in the target",
                    fills[twin->second].path, path));
  }
  fills.push_back({stored, survey.holder_of(live), path, guarded});
}

bool Plan::fills_otherwise(const Node& live, const Node& stored) const {
  const auto found = filled_.find(live);
  return found != filled_.end() && !SameTensor{}(fills[found->second].stored, stored);
}

void Plan::require_castable(const Tensor& tensor, DType live) const {
  if (!tensor.source) fail(ErrorKind::mismatch, "is stored as a meta tensor, which has no values");
  const DType stored = tensor.dtype;
  if (stored == live) return;
  if (!can_cast(stored, live)) {
    fail(ErrorKind::mismatch, "is stored as {}, which cannot be cast to {}", name(stored),
         name(live));
  }
  if (!options.cast && !casts_exactly(stored, live)) {
    fail(ErrorKind::mismatch,
         "is stored as {} and would lose precision as {}; set `cast` to allow it", name(stored),
         name(live));
  }
}

// Formats without ties store a copy under each name, which is as good.
void Plan::require_same_values(const Fill& first, const Node& stored) const {
  if (SameTensor{}(first.stored, stored)) return;
  const Work work{.threads = options.work.threads};
  if (content_hash(first.stored.tensor(), work) == content_hash(stored.tensor(), work)) return;
  fail(ErrorKind::mismatch,
       "is tied to {} in the target, but their stored values differ; untie them", first.path);
}

Node Plan::adopt(const Node& stored, const std::string& path,
                 std::optional<std::size_t> parameter) {
  if (stored.is_scalar()) return stored;
  Node copy = replace_tensors(stored, [](const Node& node) { return Node(node.tensor()); });
  for (const NamedTensor& tensor : tensors(copy)) {
    if (!tensor.tensor().source) continue;
    adoptions_.emplace(tensor.node.identity(),
                       Adoption{tensor.node, join_path(path, tensor.path), parameter});
  }
  return copy;
}

void Plan::lacks(const Node& live, std::string path) {
  lacking_.emplace_back(live, std::move(path));
}

void Plan::misshaped(const Shape& live, const Shape& stored, const std::string& path) {
  report.misshaped.push_back(path);
  shape_details_.push_back(fmt::format("{} (stored {}, wanted {})", path, stored, live));
}

void Plan::require_clear(const KeyMatch& match) {
  if (match.ambiguities.empty()) return;
  fail(ErrorKind::mismatch,
       "the keys are ambiguous: {}; settle it with `rename`, giving the prefix",
       some_of(match.ambiguities));
}

void Plan::settle() {
  for (auto& [live, path] : lacking_) {
    if (!live.is(Kind::tensor) || !filled_.contains(live))
      report.missing.push_back(std::move(path));
  }
  std::vector<std::string> faults;
  const auto describe = [&](std::string_view what, std::span<const std::string> names) {
    if (!names.empty()) faults.push_back(fmt::format("{} {}", what, some_of(names)));
  };
  describe("missing", report.missing);
  describe("unexpected", report.unexpected);
  describe("wrong shape of", shape_details_);
  if (options.strict && !faults.empty()) {
    fail(ErrorKind::mismatch, "does not fit the target: {}; turn `strict` off to load the rest",
         fmt::join(faults, "; "));
  }
}

Node Plan::allocate(const Node& state, Stateful& part) {
  ByTensor<Node> shared;
  return replace_tensors(state, [&](const Node& node) {
    const auto found = adoptions_.find(node.identity());
    if (found == adoptions_.end()) return node;
    const auto& [stored, path, parameter] = found->second;
    // Ties come back as ties, except in an optimizer, which updates each of its tensors in place.
    const bool may_share = part.form() != Stateful::Form::optimizer;
    if (const auto twin = shared.find(stored); twin != shared.end()) return twin->second;

    Node fresh = part.allocate(stored.tensor(), parameter);
    const Live* live = live_of(fresh);
    if (!live || fresh.tensor().dtype != stored.tensor().dtype ||
        live->size() != stored.tensor().byte_size()) {
      throw Error(ErrorKind::mismatch, "allocate() gave no live tensor like it").at_path(path);
    }
    if (live->memory()) prefer_huge_pages({live->memory(), live->size()});
    fills.push_back({.stored = stored, .destination = fresh, .path = path, .fresh = true});
    if (may_share) shared.emplace(stored, fresh);
    return fresh;
  });
}

std::string prefix_remedy(std::span<const std::string> live, std::span<const std::string> stored) {
  const std::optional<Rename> rule = suggest_prefix(live, stored);
  if (!rule) return {};
  return fmt::format("; `rename` the stored prefix '{}' to '{}'", rule->from, rule->to);
}

}  // namespace ckpt::restore
