#include <ckpt/inventory.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/graph.h"
#include "ops/examine/findings.h"
#include "ops/examine/nodes.h"

namespace ckpt {
namespace {

bool reads_best_whole(const Node& node) {
  if (node.has_items()) return std::ranges::all_of(node.items(), &Node::is_scalar);
  if (node.is(Kind::map)) return node.map().empty() && !examine::holds_tensors(node);
  return !node.is(Kind::object) ||
         (!node.object().state.is(Kind::map) && !examine::holds_tensors(node));
}

class Collector {
 public:
  Collector(const Anatomy& anatomy, const Selection& selection)
      : anatomy_(anatomy), selection_(selection) {}

  std::vector<Item> collect(const Node& root) && {
    visit(root, "", 0, false);
    return std::move(items_);
  }

 private:
  // Of what says how a map or a tensor is made, only the tensors are of interest.
  void visit(const Node& node, const std::string& path, std::size_t depth, bool is_detail) {
    require_depth(depth);
    const bool is_tensor = node.is(Kind::tensor);
    if ((is_tensor || (!is_detail && reads_best_whole(node))) && selection_.contains(path)) {
      items_.push_back({path, node, &anatomy_.section_of(path)});
      if (!is_tensor) return;
    }
    for (const Child& child : children(node)) {
      if (child.is_detail && !examine::holds_tensors(child.node)) continue;
      visit(child.node, join_path(path, child.name), depth + 1, is_detail || child.is_detail);
    }
  }

  const Anatomy& anatomy_;
  const Selection& selection_;
  std::vector<Item> items_;
};

void mark_ties_and_parameters(std::vector<Item>& items) {
  std::unordered_map<const Source*, const Item*> owners(items.size());
  std::set<std::pair<const Section*, const Item*>> borrowed;
  for (Item& item : items) {
    const Tensor* tensor = item.tensor();
    if (!tensor) continue;
    if (item.own_bytes() > 0) {
      const auto [owner, is_first] = owners.try_emplace(tensor->source.get(), &item);
      if (!is_first) item.tied_to = owner->second;
    }
    const Section& section = *item.section;
    const bool is_weight = section.holds_weights() && item.path.starts_with(section.weights_path);
    if (!is_weight || !examine::is_parameter(section, item.path, *tensor)) continue;
    const bool counted = item.tied_to && (item.tied_to->section == item.section ||
                                          !borrowed.emplace(item.section, item.tied_to).second);
    if (!counted) item.parameters = tensor->element_count();
  }
}

void name_optimizer_state(std::vector<Item>& items, const examine::Slots& slots) {
  for (Item& item : items) {
    if (item.section->role != Role::optimizer) continue;
    const std::string_view path = item.path;
    for (std::size_t end = path.find('/'); end != path.npos; end = path.find('/', end + 1)) {
      const auto slot = slots.find(path.substr(0, end));
      if (slot != slots.end()) item.state_of = slot->second.parameter;
    }
  }
}

void add_statistics(std::vector<Item>& items, const Work& work) {
  std::vector<NamedTensor> named;
  for (const Item& item : items) {
    if (item.tensor()) named.push_back({item.path, item.node});
  }
  std::vector<std::optional<Statistics>> results = statistics(named, work);
  auto result = results.begin();
  for (Item& item : items) {
    if (item.tensor()) item.statistics = std::move(*result++);
  }
}

}  // namespace

std::uint64_t Item::own_bytes() const {
  return tensor() && tensor()->source && !tied_to ? tensor()->source->size() : 0;
}

void Totals::add(const Item& item) {
  tensors += item.tensor() ? 1 : 0;
  tied += item.tied_to ? 1 : 0;
  bytes += item.own_bytes();
  parameters += item.parameters;
}

Inventory::Inventory(const Checkpoint& checkpoint, const InventoryOptions& options)
    : anatomy_(checkpoint),
      items_(Collector(anatomy_, options.selection).collect(checkpoint.root)) {
  mark_ties_and_parameters(items_);
  const examine::Slots slots = examine::match_optimizer_state(anatomy_, options.model);
  name_optimizer_state(items_, slots);
  if (options.statistics) add_statistics(items_, options.work);
  findings_ =
      examine::list_findings(checkpoint.metadata, anatomy_, items_, slots, options.selection);

  const Section* stand_in = anatomy_.raw_weights() ? nullptr : anatomy_.averaged_weights();
  for (const Item& item : items_) {
    totals_.add(item);
    const bool repeats = item.tied_to && item.tied_to->section->role == Role::model;
    if (item.section != stand_in && (item.section->role != Role::model || repeats)) {
      totals_.parameters -= item.parameters;
    }
  }
}

}  // namespace ckpt
