#include "run/catalog/recollection.h"

namespace ckpt::catalog {
namespace {

bool is_unchanged(const io::Status& now, const io::Status& before) {
  return now.same_file(before) && now.size == before.size && now.changed == before.changed;
}

}  // namespace

void Recollection::recall(Folder& folder) const {
  for (Item& item : folder.items) {
    const auto known = items_.find(item.name);
    if (known != items_.end() && is_unchanged(item.status, known->second.status)) {
      item.contents = known->second.contents;
    }
  }
}

void Recollection::note(const Folder& folder) {
  items_.clear();
  for (const Item& item : folder.items) {
    // An error may pass, and a base may go, while the file stays as it is.
    if (item.is_file() && item.opened() && item.contents->base.empty()) {
      items_.emplace(item.name, item);
    }
  }
}

}  // namespace ckpt::catalog
