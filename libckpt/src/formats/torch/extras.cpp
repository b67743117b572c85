#include "formats/torch/extras.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "container/node_table.h"
#include "core/fail.h"

namespace ckpt::formats::torch {
namespace {

constexpr auto kPickledAttributes = std::to_array<std::string_view>(
    {"parameter", "requires_grad", "numpy", "quantization", "class", "state", "storage"});

bool is_foreign(const Map::Entry& attribute) {
  return !attribute.key.is(Kind::text) ||
         std::ranges::find(kPickledAttributes, attribute.key.as_text()) == kPickledAttributes.end();
}

void add_attributes(Tensor& tensor, const Map& extra) {
  Map all = tensor.attributes.is(Kind::map) ? tensor.attributes.map() : Map();
  for (const auto& [key, value] : extra) all.set(key, value);
  tensor.attributes = std::move(all);
}

}  // namespace

bool has_foreign_attributes(const Tensor& tensor) {
  return tensor.attributes.is(Kind::map) &&
         std::ranges::any_of(tensor.attributes.map(), is_foreign);
}

std::string encode_extras(const Checkpoint& checkpoint) {
  Map by_path;
  for (const NamedTensor& named : tensors(checkpoint.root)) {
    if (!has_foreign_attributes(named.tensor())) continue;
    Map& foreign = by_path.set(named.path, Map()).map();
    for (const Map::Entry& attribute : named.tensor().attributes.map()) {
      if (is_foreign(attribute)) foreign.set(attribute.key, attribute.value);
    }
  }
  return container::encode_tree(
      Map{{"metadata", checkpoint.metadata}, {"attributes", std::move(by_path)}});
}

void apply_extras(std::string_view record, Checkpoint& checkpoint) {
  const Node extras = container::decode_tree(record);
  expecting_structure(kExtrasRecord, [&] {
    checkpoint.metadata = extras["metadata"].map();
    const Map& by_path = extras["attributes"].map();
    if (by_path.empty()) return;
    for (NamedTensor& named : tensors(checkpoint.root)) {
      if (const Node* extra = by_path.find(named.path))
        add_attributes(named.node.tensor(), extra->map());
    }
  });
}

}  // namespace ckpt::formats::torch
