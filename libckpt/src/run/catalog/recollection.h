// Spares a writer that catalogs its directory at each save from opening every file again.
#pragma once

#include <ckpt/run.h>

#include <map>
#include <string>

#include "run/catalog/folder.h"

namespace ckpt::catalog {

// What the files of one folder held when it was last read.
class Recollection {
 public:
  // Gives their contents to the items that have not changed since.
  void recall(Folder& folder) const;
  // Forgets all others.
  void note(const Folder& folder);
  // Under a coarse clock, a new file of that name could pass for the old one.
  void forget(const std::string& name) { items_.erase(name); }

 private:
  std::map<std::string, Item> items_;
};

Catalog read_catalog(const io::Path& directory, Recollection& recollection);

}  // namespace ckpt::catalog
