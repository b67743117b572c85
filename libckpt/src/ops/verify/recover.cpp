#include <ckpt/recover.h>
#include <ckpt/walk.h>

#include <algorithm>
#include <unordered_set>

#include "container/salvage.h"
#include "core/fail.h"
#include "io/input.h"

namespace ckpt {
namespace {

SourcePtr whole_file(const std::filesystem::path& path) {
  const std::optional<io::Status> status = path == "-" ? std::nullopt : io::status_of(path);
  if (io::is_file(status)) return io::file_source(io::File::open(path));
  return io::spool(*open_stream(path), {});
}

// The tree is ours alone, so it is changed in place.
void drop_tensors(Node& root, const std::unordered_set<const void*>& lost) {
  const auto is_lost = [&](const Node& node) { return lost.contains(node.identity()); };
  walk(root, [&](const std::string&, Node node) {
    if (node.is(Kind::object)) node = Node(node.object().state);
    if (!node.is(Kind::map)) return true;
    Map kept;
    kept.type = node.map().type;
    for (const auto& [key, value] : node.map()) {
      if (!is_lost(value)) kept.set(key, value);
    }
    node.map() = std::move(kept);
    return true;
  });
  root =
      replace_tensors(root, [&](const Node& tensor) { return is_lost(tensor) ? Node() : tensor; });
}

}  // namespace

Recovery recover(const std::filesystem::path& path, const std::filesystem::path& destination,
                 const Work& work) {
  container::Salvage found = naming_file(path.string(), [&] {
    return container::salvage(whole_file(path), path, path == "-" ? "" : path);
  });
  Checkpoint& checkpoint = found.checkpoint;
  Recovery recovery{.tree_is_whole = found.tree_is_whole};
  std::unordered_set<std::string> damaged;
  for (const Error& error : verify(checkpoint, work).damage) damaged.insert(error.path());

  std::unordered_set<const void*> lost;
  std::vector<Node> lost_paths;
  for (const NamedTensor& named : tensors(checkpoint.root)) {
    // A quantized tensor is nothing without the scales among its attributes.
    const bool is_lost = std::ranges::any_of(tensors(named.node), [&](const NamedTensor& part) {
      return damaged.contains(join_path(named.path, part.path));
    });
    if (!is_lost) continue;
    lost.insert(named.node.identity());
    recovery.lost.push_back(named.path);
    lost_paths.emplace_back(named.path);
  }
  drop_tensors(checkpoint.root, lost);
  recovery.saved_count = tensors(checkpoint.root).size();
  if (recovery.lost_anything()) {
    checkpoint.metadata.set(kRecoveredKey, Map{{"lost", Node::list(std::move(lost_paths))},
                                               {"tree_is_whole", recovery.tree_is_whole}});
  }
  SaveOptions options{.replace = false, .work = work};
  // The copy of a private file is private too.
  if (const auto source = io::status_of(path))
    options.permissions &= source->permissions | std::filesystem::perms::owner_write;
  save(checkpoint, destination, options);
  return recovery;
}

}  // namespace ckpt
