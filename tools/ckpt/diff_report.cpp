#include "diff.h"

namespace ckpt::cli {
namespace {

Node describe(const Operand& operand) {
  return Map{{"path", operand.name},
             {"format", name(operand.checkpoint.format)},
             {"subtree", operand.subtree},
             {"step", or_null(operand.anatomy.step())}};
}

Node describe(const Node& side) {
  if (!side.is(Kind::tensor)) return side;
  const Tensor& tensor = side.tensor();
  return Map{{"dtype", name(tensor.dtype)},
             {"shape", list_of(tensor.shape)},
             {"bytes", tensor.byte_size()}};
}

Map row_of(const Pair& pair, const Section& section) {
  const bool only_renamed = pair.change == Change::same && pair.naming == Naming::renamed;
  Map row{{"path", pair.path_b},
          {"status", only_renamed ? "renamed" : name(pair.change)},
          {"role", name(section.role)}};
  if (pair.path_a != pair.path_b) row.set("path_a", pair.path_a);
  if (pair.change != Change::added) row.set("a", describe(pair.a));
  if (pair.change != Change::removed) row.set("b", describe(pair.b));
  if (!pair.distance) return row;
  const Distance& distance = *pair.distance;
  row.set("elements", distance.count);
  row.set("changed", distance.changed);
  row.set("changed_share", distance.changed == 0 ? 0
                                                 : static_cast<double>(distance.changed) /
                                                       static_cast<double>(distance.count));
  row.set("beyond_tolerance", distance.beyond_tolerance);
  row.set("non_finite", distance.non_finite);
  row.set("max_abs", distance.max_abs);
  row.set("relative_l2", distance.relative_l2);
  row.set("cosine", distance.cosine);
  row.set("max_ulps", distance.max_ulps);
  return row;
}

}  // namespace

Report report_of(const Comparison& comparison) {
  std::vector<Node> renamings, scalars;
  for (const auto& [naming, from, to, count] : comparison.diff.renamings) {
    renamings.emplace_back(
        Map{{"from", from}, {"to", to}, {"count", count}, {"wrapper", naming == Naming::wrapped}});
  }
  std::vector<const Pair*> tensors;
  for (const Pair& pair : comparison.diff.pairs) {
    if (pair.has_tensor()) {
      tensors.push_back(&pair);
    } else {
      scalars.emplace_back(row_of(pair, comparison.section_of(pair)));
    }
  }
  Map fields{{"a", describe(comparison.a)},
             {"b", describe(comparison.b)},
             {"equal", !comparison.diff.differs()},
             {"renamings", Node::list(std::move(renamings))},
             {"scalars", Node::list(std::move(scalars))}};
  return {std::move(fields), tensors.size(), [tensors, &comparison](std::size_t i) {
            return row_of(*tensors[i], comparison.section_of(*tensors[i]));
          }};
}

}  // namespace ckpt::cli
