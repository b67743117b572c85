// One folder as the layouts see it. Links are never followed.
#pragma once

#include <ckpt/run.h>

#include <functional>
#include <string>
#include <vector>

#include "io/file.h"
#include "run/catalog/contents.h"

namespace ckpt::catalog {

// The file that torch.distributed.checkpoint writes last.
inline constexpr std::string_view kDistributedMarker = ".metadata";

struct Item {
  std::string name{};
  io::Status status{};
  // The names in a directory that may be a checkpoint.
  std::vector<std::string> children{};
  // For what may be a checkpoint in a format that we read.
  std::optional<Contents> contents{};

  bool is_file() const { return status.type == io::Status::Type::file; }
  bool is_directory() const { return status.type == io::Status::Type::directory; }
  bool opened() const { return contents && contents->opened(); }
  bool is_damaged() const { return contents && contents->condition == Condition::damaged; }
  // `pattern` is as for match_name().
  bool has_child(std::string_view pattern) const;
  // Whether the ranks of a distributed checkpoint have written to it, or begun to.
  bool has_rank_files() const {
    return has_child("__{step}_*") || has_child(".__{step}_*.ckpt-tmp");
  }
};

struct Folder {
  io::Path path{};
  // The way to it from the catalog's directory: "" or "version_0/checkpoints/".
  std::string prefix{};
  // Both sorted by name.
  std::vector<Item> items{};
  std::vector<std::string> hidden{};
  std::vector<Leftover> leftovers{};

  // Takes a name with or without the prefix. Null if there is no such item.
  const Item* find(std::string_view name) const;
  bool has(std::string_view pattern) const;
  bool any(const std::function<bool(const Item&)>& test) const;
};

class Recollection;

// Also opens what matches `options.pattern`, whatever its extension.
Folder read_folder(const io::Path& path, std::string prefix, const CatalogOptions& options,
                   Recollection* recollection = nullptr);

// Visits `path` and all within it, in the order of names.
void visit_tree(const io::Path& path, const io::Status& status,
                const std::function<void(const io::Path&, const io::Status&)>& visit);

RunEntry::File file_of(const io::Status& status);

// Null if the file is missing.
Node read_json(const io::Path& path);
// The text of a file that only names something, without the space around it.
std::string read_pointer(const Folder& folder, std::string_view name);

}  // namespace ckpt::catalog
