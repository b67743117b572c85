#include "ops/convert/edit.h"

#include <ckpt/cast.h>

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "formats/numpy/descr.h"

namespace ckpt {
namespace {

// With these a file claims a place in a manager's run, which a changed tree cannot fill.
constexpr std::array kIdentityKeys{"run", "sequence", "name"};

// An average's decay is here too, since 0.9999 would round to 1.
constexpr auto kCounterNames = std::to_array<std::string_view>(
    {"step", "steps", "global_step", "epoch", "n_averaged", "num_updates", "num_batches_tracked",
     "optimization_step", "decay"});

bool is_counter(std::string_view path, const Tensor& tensor) {
  const std::string_view last = path.substr(path.find_last_of("./") + 1);
  return tensor.element_count() == 1 && std::ranges::count(kCounterNames, last) != 0;
}

bool is_weight(const Anatomy& anatomy, const std::string& path) {
  const Section& section = anatomy.section_of(path);
  const std::string& above = section.weights_path;
  return section.holds_weights() && (above.empty() || (path + '/').starts_with(above + '/'));
}

// Floats become floats and complex numbers complex ones. Scales and packed floats have no cast that
// keeps their meaning.
bool suits(DType from, DType to) {
  return info(from).type_class == info(to).type_class && can_cast(from, to) &&
         from != DType::float8_e8m0fnu;
}

using CastChoice = std::function<bool(const std::string& path, const Tensor& tensor)>;

Node cast_tensors(const Subtree& tree, DType dtype, const CastChoice& is_chosen) {
  if (info(dtype).type_class != DTypeClass::complex && !suits(DType::float32, dtype)) {
    fail(ErrorKind::mismatch, "--dtype cannot make {}; it takes floats such as bfloat16",
         name(dtype));
  }
  // By source, so that tied tensors stay tied.
  using Key = std::pair<const void*, DType>;
  const auto key_of = [](const Tensor& tensor) {
    return Key(tensor.source ? static_cast<const void*>(tensor.source.get()) : &tensor,
               tensor.dtype);
  };
  std::map<Key, SourcePtr> casts;
  walk(tree.node, [&](const std::string& below, const Node& node) {
    if (!node.is(Kind::tensor)) return true;
    const Tensor& tensor = node.tensor();
    const std::string path = join_path(tree.path, below);
    if (suits(tensor.dtype, dtype) && is_chosen(path, tensor)) {
      casts.try_emplace(key_of(tensor), cast(tensor, dtype, path).source);
    }
    return false;
  });
  if (casts.empty()) {
    fail(ErrorKind::mismatch,
         "--dtype found no weights to cast to {}; name the tensors to cast with --select",
         name(dtype));
  }
  return replace_tensors(tree.node, [&](const Node& node) -> Node {
    const auto found = casts.find(key_of(node.tensor()));
    if (found == casts.end()) return node;
    Tensor tensor{dtype, node.tensor().shape, found->second, node.tensor().attributes};
    if (tensor.attributes.find("numpy") && !formats::numpy::code_of(dtype)) {
      tensor.attributes = Node();
    }
    return tensor;
  });
}

// Whether `path` is matched itself, and not merely through something above it.
bool is_singled_out(const Selection& selection, const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return !selection.include.empty() && slash != path.npos &&
         !Selection{selection.include}.contains(std::string_view(path).substr(0, slash));
}

// A lone tensor keeps its name.
Node as_root(const Subtree& tree) {
  const bool is_leaf = tree.node.is(Kind::tensor) || tree.node.is_scalar();
  if (!is_leaf || tree.path.empty()) return tree.node;
  return Map{{tree.path.substr(tree.path.rfind('/') + 1), tree.node}};
}

}  // namespace

Checkpoint edit(Checkpoint checkpoint, const Edits& edits) {
  if (edits.empty()) return checkpoint;
  std::optional<Anatomy> anatomy;
  if (edits.weights || edits.dtype) anatomy.emplace(checkpoint);
  const Selection& selection = edits.selection;

  Subtree tree = select(
      edits.weights ? ops::extract_weights(*anatomy, *edits.weights) : checkpoint.root, selection);
  if (!selection.empty() && tree.node.is(Kind::map) && tree.node.map().empty()) {
    fail(ErrorKind::mismatch, "nothing is left after --select and --exclude");
  }
  if (edits.dtype) {
    tree.node =
        cast_tensors(tree, *edits.dtype, [&](const std::string& path, const Tensor& tensor) {
          if (is_counter(path, tensor)) return is_singled_out(selection, path);
          return edits.weights || !selection.include.empty() || is_weight(*anatomy, path);
        });
  }
  Node root = as_root(tree);
  if (!edits.strip_prefixes.empty()) root = ops::strip_prefixes(root, edits.strip_prefixes);
  if (!edits.renames.empty()) root = ops::rename_keys(root, edits.renames);
  checkpoint.root = std::move(root);
  if (checkpoint.metadata.find("sequence")) {
    for (const char* key : kIdentityKeys) checkpoint.metadata.erase(key);
  }
  return checkpoint;
}

}  // namespace ckpt
