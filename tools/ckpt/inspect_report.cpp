#include <algorithm>
#include <unordered_map>

#include "inspect.h"

namespace ckpt::cli {
namespace {

Node nested(std::span<const Node> values, std::span<const std::uint64_t> shape) {
  // A complex element stays a pair.
  if (shape.empty()) return values.size() == 1 ? values[0] : list_of(values);
  const std::size_t step = values.size() / shape[0];
  std::vector<Node> rows;
  for (std::size_t first = 0; first < values.size(); first += step) {
    rows.push_back(nested(values.subspan(first, step), shape.subspan(1)));
  }
  return Node::list(std::move(rows));
}

void add_statistics(const std::optional<Statistics>& measured, Map& row) {
  const Statistics statistics = measured.value_or(Statistics());
  row.set("min", statistics.min);
  row.set("max", statistics.max);
  row.set("mean", statistics.mean);
  row.set("std", statistics.deviation());
  row.set("nan", statistics.nan);
  row.set("inf", statistics.infinite);
  row.set("zeros", statistics.zeros);
  const auto& [start, bin_width, counts] = statistics.histogram;
  if (counts.empty()) return;
  row.set("histogram",
          Map{{"start", start}, {"bin_width", bin_width}, {"counts", list_of(counts)}});
}

Map tensor_row(const Item& item, bool with_statistics) {
  const Tensor& tensor = *item.tensor();
  Map row{{"path", item.path},
          {"dtype", name(tensor.dtype)},
          {"shape", list_of(tensor.shape)},
          {"bytes", tensor.byte_size()},
          {"stored_bytes", item.own_bytes() > 0 ? tensor.source->stored_size() : 0},
          {"role", name(item.section->role)}};
  if (item.tied_to) row.set("tied_to", item.tied_to->path);
  if (!item.state_of.empty()) row.set("parameter", item.state_of);
  if (!tensor.source) row.set("meta", true);
  if (with_statistics) add_statistics(item.statistics, row);
  return row;
}

Node section_rows(const Inventory& inventory) {
  std::unordered_map<const Section*, Totals> totals;
  for (const Item& item : inventory.items()) totals[item.section].add(item);
  std::vector<Node> rows;
  for (const Section& section : inventory.anatomy().sections()) {
    const auto found = totals.find(&section);
    if (found == totals.end()) continue;
    rows.emplace_back(Map{{"path", join_path(section.path, section.key_prefix)},
                          {"role", name(section.role)},
                          {"tensors", found->second.tensors},
                          {"bytes", found->second.bytes},
                          {"parameters", found->second.parameters}});
  }
  return Node::list(std::move(rows));
}

Node finding_rows(const Inventory& inventory) {
  std::vector<Node> rows;
  for (const auto& [kind, path, message] : inventory.findings()) {
    rows.emplace_back(Map{{"kind", kind}, {"path", path}, {"message", message}});
  }
  return Node::list(std::move(rows));
}

}  // namespace

Report report_of(const Inspection& inspection) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  const Inventory& inventory = inspection.inventory;
  const Anatomy& anatomy = inventory.anatomy();
  Map scalars;
  std::vector<const Item*> tensors;
  // Values are read now, so that an error leaves no half-written object.
  std::unordered_map<const Item*, Node> values;
  for (const Item& item : inventory.items()) {
    if (!item.tensor()) {
      scalars.set(item.path, item.node);
      continue;
    }
    tensors.push_back(&item);
    if (!inspection.selected || item.tensor()->element_count() > kMostValues) continue;
    const std::vector<Node> flat = first_values({item.path, item.node}, kUnlimited);
    if (!flat.empty()) values[&item] = nested(flat, item.tensor()->shape);
  }
  if (inspection.by_size) std::ranges::stable_sort(tensors, std::greater(), &Item::own_bytes);
  const bool measured = inspection.statistics || std::ranges::any_of(tensors, [](const Item* item) {
                          return item->statistics.has_value();
                        });

  Map fields{{"path", inspection.name},
             {"format", name(checkpoint.format)},
             {"framework", or_null(anatomy.framework())},
             {"step", or_null(anatomy.step())},
             {"epoch", or_null(anatomy.epoch())},
             {"can_resume", anatomy.can_resume() && !inspection.is_salvaged()},
             {"parameters", inventory.totals().parameters},
             {"bytes", inventory.totals().bytes},
             {"stored_bytes", checkpoint.stored_size},
             {"base", or_null(checkpoint.base)},
             {"metadata", checkpoint.metadata},
             {"findings", finding_rows(inventory)},
             {"sections", section_rows(inventory)},
             {"scalars", std::move(scalars)}};
  return {std::move(fields), tensors.size(), [tensors, values, measured](std::size_t i) {
            Map row = tensor_row(*tensors[i], measured);
            if (values.contains(tensors[i])) row.set("values", values.at(tensors[i]));
            return row;
          }};
}

}  // namespace ckpt::cli
