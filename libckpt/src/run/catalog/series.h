// Grouping the items of a folder into checkpoints, and those into series.
#pragma once

#include <ckpt/run.h>

#include <string>
#include <vector>

#include "run/catalog/folder.h"

namespace ckpt::catalog {

// A link or a pointer file, which keeps what it leads to.
struct Reference {
  std::string source{};  // Relative to the catalog's directory, like the other names.
  // The checkpoint that a link lies in, if any.
  std::string owner{};
  std::optional<io::Status> target{};
  // Where the target would be, had its directory been moved here.
  std::string moved_target{};
  bool names_latest = false;
};

struct Grouping {
  std::vector<Series> series{};
  std::vector<const Item*> others{};
  std::vector<std::string> unsupported{};
  std::vector<Reference> references{};
};

Grouping group(const Folder& folder, const std::string& pattern);

}  // namespace ckpt::catalog
