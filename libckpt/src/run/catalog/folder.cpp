#include "run/catalog/folder.h"

#include <ckpt/json.h>

#include <algorithm>
#include <climits>
#include <set>

#include "core/limits.h"
#include "core/text.h"
#include "io/directory.h"
#include "io/input.h"
#include "io/pipeline.h"
#include "run/catalog/names.h"
#include "run/catalog/recollection.h"
#include "run/catalog/trash.h"

namespace ckpt::catalog {
namespace {

// Others, such as a data set, may be huge and are not even listed.
bool may_be_checkpoint(const io::Path& directory) {
  const std::string name = directory.filename();
  return name.find_first_of("0123456789") != name.npos || name.ends_with(".ckpt") ||
         io::link_status_of(directory / kDistributedMarker);
}

void look_into(const io::Path& path, bool matches_pattern, Item& item) {
  if (item.is_file() && !item.contents && (matches_pattern || !extension_of(item.name).empty())) {
    item.contents = read_contents(path);
  }
  if (!item.is_directory()) return;
  try {
    if (may_be_checkpoint(path)) item.children = io::list_directory(path);
  } catch (const Error&) {
    return;  // Nothing will claim it, so it is left alone.
  }
  if (item.has_child(kDistributedMarker)) item.contents = read_contents(path);
  if (item.opened() && item.has_child("meta.pt")) {
    const Contents trainer = read_contents(path / "meta.pt");
    item.contents->by_lightning = trainer.by_lightning;
    item.contents->rankings = trainer.rankings;
    item.contents->step = trainer.step;
  }
}

// Takes large gzipped records on trust until a plan relies on them, except the parts of the latest
// save, which a kill may have cut short.
void skim_burn_records(Folder& folder) {
  constexpr std::size_t kPartsOfOneSave = 3;
  std::vector<Item*> records;
  for (Item& item : folder.items) {
    const bool large = item.is_file() && item.status.size > io::kPieceSize;
    if (large && item.name.ends_with(".mpk.gz")) records.push_back(&item);
  }
  std::ranges::stable_sort(records, {}, [](const Item* item) { return item->status.modified; });
  records.resize(records.size() - std::min(records.size(), kPartsOfOneSave));
  for (Item* item : records) {
    if (!item->contents && is_bare_burn_record(folder.path / item->name))
      item->contents = Contents{.from_training = true};
  }
}

void look_into_all(Folder& folder, const CatalogOptions& options) {
  skim_burn_records(folder);
  std::vector<std::uint64_t> costs;
  costs.reserve(folder.items.size());
  for (const Item& item : folder.items) {
    costs.push_back(item.contents ? 0 : std::min<std::uint64_t>(item.status.size, io::kPieceSize));
  }
  io::run_batches(io::Batches(std::move(costs)), {.threads = options.work.threads},
                  [&](io::Pieces pieces, Buffer&) {
                    for (const io::Piece& piece : pieces) {
                      Item& item = folder.items[piece.item];
                      look_into(folder.path / item.name,
                                match_name(options.pattern, item.name).has_value(), item);
                    }
                  });
}

}  // namespace

bool Item::has_child(std::string_view pattern) const {
  return std::ranges::any_of(
      children, [&](const std::string& child) { return match_name(pattern, child).has_value(); });
}

const Item* Folder::find(std::string_view name) const {
  name.remove_prefix(name.rfind('/') + 1);
  const auto found = std::ranges::lower_bound(items, name, {}, &Item::name);
  return found != items.end() && found->name == name ? &*found : nullptr;
}

bool Folder::has(std::string_view pattern) const {
  return any([&](const Item& item) { return match_name(pattern, item.name).has_value(); });
}

bool Folder::any(const std::function<bool(const Item&)>& test) const {
  return std::ranges::any_of(items, test);
}

Folder read_folder(const io::Path& path, std::string prefix, const CatalogOptions& options,
                   Recollection* recollection) {
  Folder folder{.path = path, .prefix = std::move(prefix)};
  std::vector<std::string> names = io::list_directory(path);
  std::set<std::string> half_removed;
  for (const std::string& name : names) {
    if (!name.starts_with('.')) continue;
    folder.hidden.push_back(name);
    if (const std::optional<Remains> remains = remains_at(path / name)) {
      folder.leftovers.push_back({folder.prefix + name, remains->size});
      half_removed.insert(remains->parts.begin(), remains->parts.end());
    }
  }
  for (std::string& name : names) {
    if (name.starts_with('.') || half_removed.contains(name)) continue;
    if (const std::optional<io::Status> status = io::link_status_of(path / name)) {
      folder.items.push_back({.name = std::move(name), .status = *status});
    }
  }
  if (recollection) recollection->recall(folder);
  look_into_all(folder, options);
  if (recollection) recollection->note(folder);
  // A live trainer may have removed some since the listing.
  std::erase_if(folder.items, [&](const Item& item) {
    return item.contents && !item.opened() && !io::link_status_of(path / item.name);
  });
  return folder;
}

void visit_tree(const io::Path& path, const io::Status& status,
                const std::function<void(const io::Path&, const io::Status&)>& visit) {
  visit(path, status);
  if (status.type != io::Status::Type::directory) return;
  for (const std::string& name : io::list_directory(path)) {
    if (const auto inner = io::link_status_of(path / name)) visit_tree(path / name, *inner, visit);
  }
}

RunEntry::File file_of(const io::Status& status) {
  return {.device = status.device,
          .inode = status.inode,
          .link_count = status.link_count,
          .size = status.type == io::Status::Type::file ? status.size : 0,
          .modified = status.modified};
}

Node read_json(const io::Path& path) {
  if (!io::is_file(io::status_of(path))) return {};
  return parse_json(io::read_file(path, limits::kStructureBytes));
}

std::string read_pointer(const Folder& folder, std::string_view name) {
  const Item* item = folder.find(name);
  if (!item || !item->is_file() || item->status.size > PATH_MAX) return "";
  std::string text;
  try {
    text = without_byte_order_mark(io::read_file(folder.path / name, PATH_MAX));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return "";  // Its trainer has just replaced it, or it is a growing log.
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw Error(ErrorKind::unsupported, "may name a checkpoint, but is UTF-16; save it as UTF-8")
        .in_file((folder.path / name).string());
  }
  constexpr const char* kSpace = " \t\r\n";
  text.erase(text.find_last_not_of(kSpace) + 1);
  return text.erase(0, text.find_first_not_of(kSpace));
}

}  // namespace ckpt::catalog
