#include <ckpt/walk.h>

#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "memory.h"
#include "values.h"

namespace ckpt::python {
namespace {

// Tensors for a device pass through this much host memory, or through one tensor's worth.
constexpr std::uint64_t kBatchBytes = 256 << 20;

const PythonTensor* in_python(const Tensor& tensor) {
  return dynamic_cast<const PythonTensor*>(tensor.source.get());
}

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

nb::object decode_text(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogatepass");
  if (decoded) return nb::steal(decoded);
  PyErr_Clear();
  return checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

nb::bytes decode_bytes(const Node& node) {
  return nb::bytes(node.as_bytes().data(), node.as_bytes().size());
}

// The stored tensors of a tree, read into new memory; tied ones once.
class Contents {
 public:
  Contents(const Node& root, nb::handle translator, unsigned threads)
      : translator_(translator), work_(interruptible(threads)) {
    const std::vector<NamedTensor> all = tensors(root);
    for (const auto& [path, node] : all) {
      const Tensor& tensor = node.tensor();
      if (!tensor.source || in_python(tensor)) continue;
      const auto [entry, is_new] = values_.try_emplace(key_of(node));
      if (is_new) enqueue(node, path, entry->second);
    }
    read_batch();
    const Released released;
    for (const NamedTensor& named : all) check(named);
  }

  const nb::object& of(const Node& node) const { return values_.at(key_of(node)); }

 private:
  using Key = std::tuple<const void*, DType, Shape, bool>;

  static Key key_of(const Node& node) {
    const Tensor& tensor = node.tensor();
    // Empty tensors have no memory to share, and may well grow apart.
    const void* memory = tensor.source->size() == 0 ? node.identity() : tensor.source.get();
    return {memory, tensor.dtype, tensor.shape, tensor.attributes.find("numpy") != nullptr};
  }

  // A view may be a part of what one checksum covers.
  static void check(const NamedTensor& named) {
    try {
      if (named.tensor().source) named.tensor().source->check();
    } catch (const Error& error) {
      throw error.at_path(named.path);
    }
  }

  void enqueue(const Node& node, const std::string& path, nb::object& value) {
    try {
      const Node& made =
          blanks_.emplace_back(blank(node.tensor(), translator_.attr("empty")(node)));
      const PythonTensor& destination = *in_python(made.tensor());
      const MutableBytes memory(destination.memory(), destination.size());
      prefer_huge_pages(memory);
      transfers_.push_back({node.tensor().source, memory, path});
      value = destination.value();
      waiting_.push_back(&value);
      batch_bytes_ += memory.size();
    } catch (nb::python_error& error) {
      Trail(path).rethrow(error);
    }
    if (batch_bytes_ >= kBatchBytes) read_batch();
  }

  void read_batch() {
    {
      const Released released;
      read_into(transfers_, work_);
    }
    const nb::object place = translator_.attr("place");
    for (nb::object* value : waiting_) *value = place(*value);
    transfers_.clear();
    blanks_.clear();
    waiting_.clear();
    batch_bytes_ = 0;
  }

  nb::handle translator_;
  Work work_;
  std::map<Key, nb::object> values_;
  std::vector<Transfer> transfers_;
  std::vector<Node> blanks_;
  std::vector<nb::object*> waiting_;
  std::uint64_t batch_bytes_ = 0;
};

class Decoder {
 public:
  // Without `contents`, it is lazy.
  Decoder(nb::handle translator, const Contents* contents)
      : translator_(translator), contents_(contents) {}

  nb::object run(const Node& root) {
    try {
      return decode(root);
    } catch (nb::python_error& error) {
      trail_.rethrow(error);
    }
  }

 private:
  nb::object decode(const Node& node) {
    switch (node.kind()) {
      case Kind::null: return nb::none();
      case Kind::boolean: return nb::bool_(node.as_bool());
      case Kind::integer: return nb::int_(node.as_integer());
      case Kind::real: return nb::float_(node.as_real());
      case Kind::text: return decode_text(node.as_text());
      case Kind::bytes: return decode_bytes(node);
      case Kind::big_integer:
        return nb::int_(0).attr("from_bytes")(decode_bytes(node), "little", "signed"_a = true);
      // One that leads out of the root has nothing to refer to.
      case Kind::cycle:
        return entered_.contains(node.target().identity()) ? decode(node.target()) : nb::none();
      default: break;
    }
    if (const auto found = made_.find(node.identity()); found != made_.end()) return found->second;
    if (node.is(Kind::tensor)) return remember(node, decode_tensor(node));
    if (++depth_ > kDeepest) throw Error(ErrorKind::limit, "a value is made from itself");
    entered_.insert(node.identity());
    nb::object value = decode_container(node);
    --depth_;
    return value;
  }

  // A cycle through a tuple, or through an object's arguments, has made that node already.
  nb::object remember(const Node& node, const nb::object& value) {
    return made_.try_emplace(node.identity(), value).first->second;
  }

  nb::object decode_container(const Node& node) {
    if (node.is(Kind::tuple)) return remember(node, nb::tuple(decode_items(node.items())));
    if (node.is(Kind::object)) return decode_object(node, node.object());
    if (node.is(Kind::map) && node.map().type.is(Kind::object)) {
      return decode_object(node, node.map().type.object());
    }
    if (node.is(Kind::list)) {
      nb::object list = remember(node, nb::list());
      list.attr("extend")(decode_items(node.items()));
      return list;
    }
    const bool is_set = node.is(Kind::set);
    nb::object value = remember(node, is_set ? nb::object(nb::set()) : nb::dict());
    value.attr("update")(is_set ? decode_items(node.items()) : decode_entries(node.map()));
    return value;
  }

  nb::list decode_items(const std::vector<Node>& items) {
    nb::list values;
    for (const Node& item : items) {
      values.append(trail_.beneath(values.size(), [&] { return decode(item); }));
    }
    return values;
  }

  nb::list decode_entries(const Map& map) {
    nb::list pairs;
    for (const Map::Entry& entry : map) {
      const nb::object key = decode(entry.key);
      pairs.append(
          nb::make_tuple(key, trail_.beneath(entry.key, [&] { return decode(entry.value); })));
    }
    return pairs;
  }

  nb::object decode_object(const Node& node, const Object& object) {
    const bool is_map = node.is(Kind::map);
    const nb::object recipe = translator_.attr("recipe")(
        decode_text(object.module), decode_text(object.name), decode(object.arguments),
        object.form == Object::Form::instance, decode(object.keywords), decode(object.callable));
    if (made_.contains(node.identity())) return made_[node.identity()];
    // What it holds may refer back to it, so it is begun first.
    const nb::object begun = remember(node, translator_.attr("begin")(recipe, is_map));
    recipe.attr("state") = decode_state(object, is_map);
    recipe.attr("items") = decode_items(object.items);
    if (is_map) recipe.attr("entries") = decode_entries(node.map());
    return made_[node.identity()] = translator_.attr("complete")(begun, recipe);
  }

  // What a pickled module holds besides its weights is of no use without its class.
  nb::object decode_state(const Object& object, bool is_map) {
    return is_map && object.state.find("_modules") ? nb::none() : decode(object.state);
  }

  nb::object decode_tensor(const Node& node) {
    if (!contents_) return translator_.attr("lazy")(node);
    const Tensor& tensor = node.tensor();
    const PythonTensor* live = in_python(tensor);
    if (live && live->role() == PythonTensor::Role::original) return live->value();
    nb::object value = !tensor.source ? nb::none() : live ? live->value() : contents_->of(node);
    const bool is_alias = !given_.insert(value.ptr()).second;
    if (tensor.source && !is_alias && tensor.attributes.is(Kind::null)) return value;
    if (++depth_ > kDeepest) throw Error(ErrorKind::limit, "a value is made from itself");
    value = translator_.attr("finish")(value, node, decode(tensor.attributes), is_alias);
    --depth_;
    return value;
  }

  nb::handle translator_;
  const Contents* contents_;
  Trail trail_{""};
  std::unordered_map<const void*, nb::object> made_;
  std::unordered_set<const void*> entered_, given_;
  std::size_t depth_ = 0;
};

}  // namespace

nb::object decode(const Node& root, nb::handle translator, unsigned threads) {
  const Contents contents(root, translator, threads);
  return Decoder(translator, &contents).run(root);
}

nb::object decode_lazily(const Node& root, nb::handle translator) {
  return Decoder(translator, nullptr).run(root);
}

Node blank(const Tensor& like, nb::handle made) {
  Tensor tensor = like;
  tensor.source = expose(made[0], made[1], PythonTensor::Role::blank);
  return tensor;
}

}  // namespace ckpt::python
