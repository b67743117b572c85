#include "formats/dcp/plan.h"

#include <map>

#include "core/fail.h"
#include "formats/pickle/builtins.h"
#include "formats/pickle/unpickler.h"
#include "formats/storage/view.h"
#include "formats/torch/names.h"

namespace ckpt::formats::dcp {
namespace {

using storage::shape_of;

// A map's value, unless it is absent or None.
const Node* optional_field(const Node& fields, const char* name) {
  const Node* value = fields.find(name);
  return value && !value->is(Kind::null) ? value : nullptr;
}

// Cuts each dataclass down to a tuple of what we need, as it is read: there are five to a tensor.
class MetadataDialect final : public pickle::Dialect {
 public:
  std::optional<Node> call(const Object& function, const Node& arguments) override {
    if (pickle::is_named(function, "torch", "Size")) return arguments[0];
    return std::nullopt;
  }

  std::optional<Node> build(const Object& object, const Node& state) override {
    const std::string& name = object.name;
    if (name == "Metadata") return state;
    // Its state has been both a dict and a tuple.
    if (name == "TensorProperties") return state.is(Kind::map) ? state["dtype"] : state[0];
    if (name == "ChunkStorageMetadata") return Node::tuple({state["offsets"], state["sizes"]});
    if (name == "TensorStorageMetadata") {
      return Node::tuple({state["properties"], state["size"], state["chunks"]});
    }
    if (name == "MetadataIndex") {
      const Node* offsets = optional_field(state, "offset");
      return Node::tuple({state["fqn"], offsets ? *offsets : Node::tuple()});
    }
    if (name != "_StorageInfo") return std::nullopt;
    if (const Node* transforms = optional_field(state, "transform_descriptors")) {
      fail(ErrorKind::unsupported,
           "was saved through the extensions {}, which libckpt does not read; convert it with "
           "torch.distributed.checkpoint.format_utils",
           repr(*transforms));
    }
    return Node::tuple({state["relative_path"], state["offset"], state["length"]});
  }
};

class Places {
 public:
  explicit Places(const Map& storage_data) {
    for (const auto& [index, place] : storage_data) {
      places_[{index[0].as_text(), shape_of(index[1])}] = &place;
    }
  }

  Chunk locate(const std::string& name, const Shape& offsets) const {
    const auto found = places_.find({name, offsets});
    if (found == places_.end()) fail(ErrorKind::mismatch, "no file holds {}", repr(name));
    const Node& place = *found->second;
    return {.offsets = offsets,
            .file = place[0].as_text(),
            .start = place[1].as_unsigned(),
            .length = place[2].as_unsigned()};
  }

 private:
  std::map<std::pair<std::string_view, Shape>, const Node*> places_;
};

Item read_pickled_item(const std::string& name, const Node& description, const Places& places) {
  if (!description.is(Kind::tuple)) return {.name = name, .chunks = {places.locate(name, {})}};
  Item item{.name = name,
            .tensor = Tensor{torch::dtype_of(description[0]), shape_of(description[1])}};
  for (const Node& box : description[2].items()) {
    const Tensor part{item.tensor->dtype, shape_of(box[1])};
    if (part.element_count() == 0) continue;
    Chunk& chunk = item.chunks.emplace_back(places.locate(name, shape_of(box[0])));
    chunk.sizes = part.shape;
    // With SerializationFormat.SAFETENSORS, the length is that of the bare elements, and the start
    // that of one safetensors file with all the tensors.
    if (chunk.length == part.byte_size()) {
      chunk.length.reset();
      chunk.key = name;
    }
  }
  return item;
}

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

std::vector<Item> read_pickled_plan(const SourcePtr& file) {
  MetadataDialect dialect;
  std::uint64_t position = 0;
  const Node metadata = pickle::load(file, position, dialect);
  const Places places(metadata["storage_data"].map());
  const Node* paths = optional_field(metadata, "planner_data");
  const Map& descriptions = metadata["state_dict_metadata"].map();
  std::vector<Item> items;
  items.reserve(descriptions.size());
  for (const auto& [name, description] : descriptions) {
    items.push_back(read_pickled_item(name.as_text(), description, places));
    if (const Node* path = paths ? paths->find(name) : nullptr) items.back().path = path->items();
  }
  return items;
}

std::vector<Item> read_native_plan(const Node& root) {
  std::vector<Item> items;
  items.reserve(root.map().size());
  for (const auto& [name, description] : root.map()) {
    items.push_back(read_native_item(name.as_text(), description));
  }
  return items;
}

}  // namespace ckpt::formats::dcp
