#include "run/catalog/notes.h"

#include <fcntl.h>

#include <cerrno>
#include <climits>

#include "container/node_table.h"
#include "core/fail.h"
#include "io/directory.h"
#include "io/input.h"
#include "io/output.h"
#include "run/catalog/contents.h"
#include "run/catalog/values.h"

namespace ckpt {
namespace catalog {
namespace {

constexpr std::uint64_t kLargestNote = 16 << 20;

io::Path without_trailing_slash(io::Path path) {
  while (path.has_relative_path() && !path.has_filename()) path = path.parent_path();
  return path;
}

// A note belongs beside the checkpoint itself, not beside a link to it.
io::Path checkpoint_at(io::Path path) {
  path = without_trailing_slash(io::follow_links(without_trailing_slash(std::move(path))));
  if (!io::is_plain_name(path.filename().string())) {
    fail(ErrorKind::mismatch, "give the checkpoint by its name, not as \".\" or \"..\"");
  }
  return path;
}

// Keeps the checkpoint from being removed while the result lives.
io::File hold(const io::Path& checkpoint) {
  io::File file(checkpoint, O_RDONLY | O_NONBLOCK);
  file.lock(io::LockKind::shared);
  if (!io::link_status_of(checkpoint)) {
    throw Error(ErrorKind::not_found, "has just been removed", ENOENT).in_file(file.name());
  }
  return file;
}

// A pin beside a run's directory would keep nothing in it.
void require_no_run(const io::Path& path) {
  if (!io::is_directory(io::status_of(path))) return;
  const auto has_entry = [](const Catalog& catalog, const auto& test) {
    return std::ranges::any_of(catalog.series, [&](const Series& series) {
      return std::ranges::any_of(series.entries, test);
    });
  };
  const auto may_go = [](const RunEntry& entry) { return !entry.named; };
  const auto is_it = [&](const RunEntry& entry) {
    return is_among(path.filename().string(), entry.parts);
  };
  if (has_entry(read_catalog(path, {.reach = Reach::customary}), may_go) &&
      !has_entry(read_catalog(io::directory_of(path)), is_it)) {
    throw Error(ErrorKind::mismatch, "is a run, not a checkpoint; pin one in it, as in DIR@best")
        .in_file(path.string());
  }
}

}  // namespace

std::string note_name(std::string_view checkpoint, std::string_view suffix) {
  return fmt::format(".{}{}", checkpoint.substr(0, NAME_MAX - 1 - suffix.size()), suffix);
}

io::Path note_path(const io::Path& checkpoint, std::string_view suffix) {
  return checkpoint.parent_path() / note_name(checkpoint.filename().string(), suffix);
}

Metrics read_late_metrics(const io::Path& checkpoint, const Record& record) {
  const io::Path path = note_path(checkpoint, kMetricsSuffix);
  if (!io::link_status_of(path)) return {};
  // Not JSON, which has no NaN or infinity.
  const Node note = naming_file(
      path.string(), [&] { return container::decode_tree(io::read_file(path, kLargestNote)); });
  const bool fits = field(note, "run") == record.run && field(note, "sequence") == record.sequence;
  return fits ? metrics_in(field(note, "metrics")) : Metrics();
}

}  // namespace catalog

bool pin(const std::filesystem::path& checkpoint) {
  const io::Path path = catalog::checkpoint_at(checkpoint);
  catalog::require_no_run(path);
  const io::File held = catalog::hold(path);
  const io::Path note = catalog::note_path(path, catalog::kPinSuffix);
  if (io::link_status_of(note)) return false;
  io::write_file(note, "Written by `ckpt pin`. The checkpoint is kept while this file exists.\n");
  return true;
}

bool unpin(const std::filesystem::path& checkpoint) {
  const io::Path path = catalog::checkpoint_at(checkpoint);
  if (!io::remove_file(catalog::note_path(path, catalog::kPinSuffix))) {
    catalog::hold(path);  // Tells a wrong name from a checkpoint that was not pinned.
    return false;
  }
  io::sync_directory(io::directory_of(path));
  return true;
}

void attach_metrics(const std::filesystem::path& checkpoint, const Metrics& metrics) {
  const io::Path path = catalog::checkpoint_at(checkpoint);
  const io::File held = catalog::hold(path);
  const std::optional<Record> record = Record::from_metadata(open(path).metadata);
  if (!record) {
    throw Error(ErrorKind::mismatch, "no manager saved it, so it cannot take metrics")
        .in_file(path.string());
  }
  Metrics all = metrics;
  all.merge(catalog::read_late_metrics(path, *record));
  const Map note{
      {"run", record->run}, {"sequence", record->sequence}, {"metrics", catalog::node_of(all)}};
  io::write_file(catalog::note_path(path, catalog::kMetricsSuffix), container::encode_tree(note));
}

}  // namespace ckpt
