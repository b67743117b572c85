#include "formats/dcp/plan.h"

#include <map>

#include "core/fail.h"
#include "formats/storage/view.h"
#include "formats/torch/names.h"

namespace ckpt::formats::dcp {
namespace {

using storage::shape_of;

// An attribute of a pickled dataclass, unless it is absent or None.
const Node* optional_field(const Node& object, const char* name) {
  const Node* value = object.object().state.find(name);
  return value && !value->is(Kind::null) ? value : nullptr;
}
const Node& field(const Node& object, const char* name) { return object.object().state[name]; }

// TensorProperties has been pickled both as a dict and as a tuple.
DType dtype_in(const Node& properties) {
  const Node& state = properties.object().state;
  return torch::dtype_of(state.is(Kind::map) ? state["dtype"] : state[0]);
}

class PickledPlan {
 public:
  explicit PickledPlan(const Node& metadata) : metadata_(metadata) {
    for (const auto& [index, place] : field(metadata, "storage_data").map()) {
      const Node* offset = optional_field(index, "offset");
      places_[{field(index, "fqn").as_text(), offset ? shape_of(*offset) : Shape()}] = place;
    }
  }

  std::vector<Item> items() const {
    std::vector<Item> items;
    const Node* paths = optional_field(metadata_, "planner_data");
    for (const auto& [name, description] : field(metadata_, "state_dict_metadata").map()) {
      Item& item = items.emplace_back(Item{name.as_text()});
      if (const Node* path = paths ? paths->find(name) : nullptr) item.path = path->items();
      if (optional_field(description, "chunks")) {
        add_tensor(item, description);
      } else {
        item.chunks.push_back(locate(item.name, {}));
      }
    }
    return items;
  }

 private:
  void add_tensor(Item& item, const Node& description) const {
    item.tensor = {dtype_in(field(description, "properties")),
                   shape_of(field(description, "size"))};
    for (const Node& stored : field(description, "chunks").items()) {
      const Tensor part{item.tensor->dtype, shape_of(field(stored, "sizes"))};
      if (part.element_count() == 0) continue;
      Chunk& chunk =
          item.chunks.emplace_back(locate(item.name, shape_of(field(stored, "offsets"))));
      chunk.sizes = part.shape;
      // With SerializationFormat.SAFETENSORS, the length is that of the bare elements, and the
      // start that of one safetensors file with all the tensors.
      if (chunk.length == part.byte_size()) {
        chunk.length.reset();
        chunk.key = item.name;
      }
    }
  }

  Chunk locate(const std::string& name, const Shape& offsets) const {
    const auto found = places_.find({name, offsets});
    if (found == places_.end()) fail(ErrorKind::mismatch, "no file holds {}", repr(name));
    const Node& place = found->second;
    if (const Node* transforms = optional_field(place, "transform_descriptors")) {
      fail(ErrorKind::unsupported,
           "was saved through the extensions {}, which libckpt does not read; convert it with "
           "torch.distributed.checkpoint.format_utils",
           repr(*transforms));
    }
    return {.offsets = offsets,
            .file = field(place, "relative_path").as_text(),
            .start = field(place, "offset").as_unsigned(),
            .length = field(place, "length").as_unsigned()};
  }

  const Node& metadata_;
  std::map<std::pair<std::string, Shape>, Node> places_;
};

Item read_native_item(const std::string& name, const Node& description) {
  Item item{name};
  if (const Node* path = description.find("path")) item.path = path->items();
  if (const Node* dtype = description.find("dtype")) {
    const std::optional<DType> known = dtype_named(dtype->as_text());
    if (!known)
      fail(ErrorKind::unsupported, "unknown dtype {}; a newer libckpt may read it", repr(*dtype));
    item.tensor = {*known, shape_of(description["shape"])};
  }
  for (const Node& stored : description["chunks"].items()) {
    Chunk chunk{.file = stored["file"].as_text(), .key = stored["key"]};
    if (item.tensor) {
      chunk.offsets = shape_of(stored["offsets"]);
      chunk.sizes = shape_of(stored["sizes"]);
    }
    if (Tensor{.shape = chunk.sizes}.element_count() > 0) item.chunks.push_back(std::move(chunk));
  }
  if (!item.tensor && item.chunks.size() != 1) {
    fail(ErrorKind::mismatch, "{} is no tensor, so it must have one chunk", repr(name));
  }
  return item;
}

}  // namespace

std::vector<Item> read_plan(const Checkpoint& metadata) {
  return expecting_structure("its .metadata", [&] {
    if (metadata.format != Format::ckz) return PickledPlan(metadata.root).items();
    std::vector<Item> items;
    for (const auto& [name, description] : metadata.root.map()) {
      items.push_back(read_native_item(name.as_text(), description));
    }
    return items;
  });
}

}  // namespace ckpt::formats::dcp
