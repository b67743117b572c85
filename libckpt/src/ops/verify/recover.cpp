#include <ckpt/recover.h>
#include <ckpt/walk.h>

#include <set>
#include <unordered_set>

#include "container/salvage.h"
#include "core/fail.h"
#include "core/graph.h"
#include "io/input.h"
#include "ops/convert/plan.h"

namespace ckpt {
namespace {

SourcePtr whole_file(const std::filesystem::path& path) {
  const std::optional<io::Status> status = path == "-" ? std::nullopt : io::status_of(path);
  if (io::is_file(status)) return io::file_source(io::File::open(path));
  return io::spool(*open_stream(path), {});
}

using Paths = std::set<std::string>;

bool has_any_within(const Paths& paths, const std::string& parent) {
  const auto first = paths.lower_bound(parent + '/');
  return first != paths.end() && first->starts_with(parent + '/');
}

// A quantized tensor is nothing without its scales, nor a sparse one without its indices.
bool is_lost(const std::string& path, const Node& node, const Paths& damaged) {
  if (node.is(Kind::tensor)) {
    return damaged.contains(path) ||
           has_any_within(damaged, join_path(path, "~attributes/quantization"));
  }
  if (!node.is(Kind::object)) return false;
  const std::string& module = node.object().module;
  const bool makes_a_tensor = module.starts_with("torch._") || module == "numpy";
  return makes_a_tensor && has_any_within(damaged, join_path(path, "~arguments"));
}

// The tree is ours alone, so it is changed in place.
void drop(Node& root, const std::unordered_set<const void*>& lost) {
  const auto is_gone = [&](const Node& node) { return lost.contains(node.identity()); };
  const auto drop_from = [&](Node node) {
    if (node.is(Kind::map)) {
      Map kept;
      kept.type = node.map().type;
      for (const auto& [key, value] : node.map()) {
        if (!is_gone(key) && !is_gone(value)) kept.set(key, value);
      }
      node.map() = std::move(kept);
    }
    for_each_edge(node, [&](Node& edge) {
      if (is_gone(edge)) edge = Node();
    });
  };
  if (is_gone(root)) root = Node();
  walk(root, [&](const std::string&, const Node& node) {
    drop_from(node);
    if (node.is(Kind::object)) drop_from(node.object().state);  // Its entries are the children.
    return true;
  });
}

}  // namespace

Recovery recover(const std::filesystem::path& path, const std::filesystem::path& destination,
                 const Work& work) {
  container::Salvage found = naming_file(path.string(), [&] {
    return container::salvage(whole_file(path), path, path == "-" ? "" : path);
  });
  Checkpoint& checkpoint = found.checkpoint;
  Recovery recovery{.tree_is_whole = found.tree_is_whole};
  Paths damaged;
  for (const Error& error : verify(checkpoint, work).damage) damaged.insert(error.path());

  std::unordered_set<const void*> lost;
  std::vector<Node> lost_paths;
  walk(checkpoint.root, [&](const std::string& place, const Node& node) {
    if (!is_lost(place, node, damaged)) return true;
    lost.insert(node.identity());
    recovery.lost.push_back(place);
    lost_paths.emplace_back(place);
    return false;
  });
  drop(checkpoint.root, lost);
  recovery.saved_count = tensors(checkpoint.root).size();
  if (recovery.lost_anything()) {
    checkpoint.metadata.set(kRecoveredKey, Map{{"lost", Node::list(std::move(lost_paths))},
                                               {"tree_is_whole", recovery.tree_is_whole}});
  }
  save(checkpoint, destination,
       {.replace = false, .permissions = ops::permissions_like(path, {}), .work = work});
  return recovery;
}

}  // namespace ckpt
