// Reading the folders of a catalog, and tying their checkpoints to what refers to them.
#include <ckpt/run.h>

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "run/catalog/folder.h"
#include "run/catalog/names.h"
#include "run/catalog/recollection.h"
#include "run/catalog/series.h"
#include "run/catalog/values.h"

namespace ckpt {
namespace catalog {
namespace {

constexpr std::string_view kVersionFolder = "version_{step}";
constexpr auto kCustomaryFolders = std::to_array<std::string_view>(
    {"lightning_logs", kVersionFolder, "checkpoints", "checkpoint"});

template <class Value>
void move_to_end(std::vector<Value>& to, std::vector<Value>& from) {
  std::ranges::move(from, std::back_inserter(to));
}

// A glob with a single star has its step there.
std::string settled_pattern(std::string pattern) {
  if (pattern.ends_with('/')) pattern.pop_back();
  if (pattern.empty()) return pattern;
  const bool has_step = pattern.find(kStep) != pattern.npos;
  if (pattern.find('/') != pattern.npos || (!has_step && std::ranges::count(pattern, '*') != 1)) {
    fail(ErrorKind::mismatch,
         "the pattern \"{}\" must be a name with {} where the step is, as in 'model-{}-*.h5'",
         pattern, kStep, kStep);
  }
  return has_step ? pattern : pattern.replace(pattern.find('*'), 1, kStep);
}

// "logs/version_*/checkpoints/epoch=*.ckpt" for the series of each version.
std::string across_versions(const std::string& series) {
  io::Path merged;
  for (const io::Path& step : io::Path(series)) {
    merged /= match_name(kVersionFolder, step.native()) ? "version_*" : step;
  }
  return merged;
}

void merge_versions(std::vector<Series>& all) {
  std::vector<Series> merged;
  std::map<std::string, std::size_t> positions;
  std::vector<std::size_t> grown;
  for (Series& series : all) {
    if (series.run.empty()) series.name = across_versions(series.name);
    const auto [found, is_new] = positions.emplace(series.layout + series.name, merged.size());
    if (is_new) {
      merged.push_back(std::move(series));
      continue;
    }
    Series& whole = merged[found->second];
    move_to_end(whole.entries, series.entries);
    add_new(whole.goals, series.goals);
    if (whole.doubt.empty()) whole.doubt = series.doubt;
    add_new(grown, {found->second});
  }
  for (const std::size_t position : grown) {
    // Each version has a best of its own; the scores tell the best of all.
    for (RunEntry& entry : merged[position].entries) {
      entry.declared_best &= entry.named || merged[position].goals.empty();
    }
    std::ranges::stable_sort(merged[position].entries, {}, [](const RunEntry& entry) {
      return std::pair(entry.step, entry.modified);
    });
  }
  all = std::move(merged);
}

class CatalogReader {
 public:
  CatalogReader(const io::Path& directory, CatalogOptions options)
      : options_(std::move(options)), catalog_{.directory = directory} {
    options_.pattern = settled_pattern(options_.pattern);
  }

  Catalog read(Recollection* recollection = nullptr) && {
    add_folder(read_folder(catalog_.directory, "", options_, recollection));
    if (options_.as_one_run) merge_versions(catalog_.series);
    follow_references();
    return std::move(catalog_);
  }

 private:
  void add_folder(Folder folder) {
    Grouping grouping = group(folder, options_.pattern);
    hold_bases(folder, grouping);
    const bool has_series = std::ranges::any_of(grouping.series, [](const Series& series) {
      return !series.run.empty() || !series.entries[0].named;
    });
    move_to_end(catalog_.series, grouping.series);
    move_to_end(catalog_.leftovers, folder.leftovers);
    move_to_end(catalog_.unsupported, grouping.unsupported);
    move_to_end(references_, grouping.references);
    for (const Item* item : grouping.others) {
      if (!item->is_directory() || !reaches(item->name, has_series) || !add_inner(folder, *item)) {
        catalog_.others.push_back(folder.prefix + item->name);
      }
    }
  }

  bool reaches(std::string_view name, bool beside_series) const {
    if (options_.reach != Reach::customary) return options_.reach == Reach::recursive;
    return !beside_series && std::ranges::any_of(kCustomaryFolders, [&](std::string_view pattern) {
      return match_name(pattern, name).has_value();
    });
  }

  bool add_inner(const Folder& outer, const Item& item) {
    std::optional<Folder> folder;
    try {
      folder = read_folder(outer.path / item.name, outer.prefix + item.name + '/', options_);
    } catch (const Error&) {
      return false;  // What cannot be read is left alone.
    }
    add_folder(std::move(*folder));
    return true;
  }

  // A file that did not open, or is no checkpoint by its name, may still need a base.
  static void hold_bases(const Folder& folder, Grouping& grouping) {
    if (!folder.any([](const Item& item) { return item.opened() && item.contents->is_ckz; }))
      return;
    std::map<std::string, RunEntry*> entries;
    for (Series& series : grouping.series) {
      for (RunEntry& entry : series.entries) {
        for (const std::string& part : entry.parts) entries[base_name(part)] = &entry;
      }
    }
    const auto examine = [&](const std::string& name, const io::Status& status) {
      if (status.type != io::Status::Type::file) return;
      const std::optional<std::string> base = base_needed_by(folder.path / name);
      if (base && entries.contains(*base) && entries.contains(name)) {
        entries[name]->needs.push_back(folder.prefix + *base);
      } else if (base && entries.contains(*base)) {
        entries[*base]->holds.push_back("base of " + name);
      } else if (!base && name.ends_with(".ckz")) {
        // Any that is older and stands alone may be it.
        for (const auto& [other, entry] : entries) {
          if (other.ends_with(".ckz") && entry->needs.empty() &&
              entry->modified < status.modified) {
            entry->holds.push_back("may be the base of " + name + ", which is unreadable");
          }
        }
      }
    };
    for (const Item& item : folder.items) {
      if (!item.opened() || !entries.contains(item.name)) examine(item.name, item.status);
    }
    for (const std::string& name : folder.hidden) {
      if (name.find(".ckpt-") != name.npos) continue;
      if (const auto status = io::link_status_of(folder.path / name)) examine(name, *status);
    }
  }

  void follow_references() {
    if (references_.empty()) return;
    std::map<std::string_view, RunEntry*> by_name;
    std::multimap<std::pair<std::uint64_t, std::uint64_t>, RunEntry*> by_file;
    for (Series& series : catalog_.series) {
      for (RunEntry& entry : series.entries) {
        for (const std::string& part : entry.parts) by_name[part] = &entry;
        for (const RunEntry::File& file : entry.files) {
          by_file.emplace(std::pair(file.device, file.inode), &entry);
        }
      }
    }
    for (const Reference& reference : references_) {
      const auto tie = [&](RunEntry& target) {
        if (reference.owner.empty()) {
          add_new(target.holds, {"target of " + reference.source});
          target.declared_latest |= reference.names_latest;
        } else if (reference.owner != target.name) {
          add_new(by_name.at(reference.owner)->needs, {target.name});
        }
      };
      if (const auto found = by_name.find(reference.moved_target); found != by_name.end()) {
        tie(*found->second);
      }
      if (!reference.target) continue;
      const auto [first, last] =
          by_file.equal_range({reference.target->device, reference.target->inode});
      std::for_each(first, last, [&](const auto& found) { tie(*found.second); });
    }
  }

  CatalogOptions options_;
  Catalog catalog_;
  std::vector<Reference> references_;
};

}  // namespace

Catalog read_catalog(const io::Path& directory, Recollection& recollection) {
  return CatalogReader(directory, {}).read(&recollection);
}

}  // namespace catalog

Catalog read_catalog(const std::filesystem::path& directory, const CatalogOptions& options) {
  return catalog::CatalogReader(directory, options).read();
}

}  // namespace ckpt
