#include "run/catalog/trash.h"

#include <fcntl.h>

#include <cerrno>

#include "container/node_table.h"
#include "core/bytes.h"
#include "core/limits.h"
#include "io/directory.h"
#include "io/input.h"
#include "io/output.h"
#include "io/temporary.h"
#include "run/catalog/folder.h"
#include "run/catalog/notes.h"

namespace ckpt::catalog {
namespace {

constexpr std::string_view kTrashSuffix = ".ckpt-trash";
constexpr std::string_view kJournalSuffix = ".ckpt-removal";
// A link cannot be locked, but its temporary lives for only two system calls.
constexpr std::chrono::minutes kLinkAbandoned(1);

io::Path hidden_sibling(const io::Path& path, std::string_view suffix) {
  return io::temporary_sibling(path).replace_extension(suffix);
}

void discard_one(const io::Path& path) {
  const std::optional<io::Status> status = io::link_status_of(path);
  if (!status) return;
  if (status->type != io::Status::Type::directory) {
    io::remove_file(path);
    return;
  }
  const io::Path trash = hidden_sibling(path, kTrashSuffix);
  try {
    io::rename(path, trash, true);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::not_found) return;
    throw Error(error.kind(), error.cause(), error.system_code()).in_file(path.string());
  }
  io::sync_directory(io::directory_of(path));
  io::remove_tree(trash);
}

// Tells a part from one that a trainer has since written under the same name. Unlike a time, it
// survives copying.
Node stamp_of(const io::Path& path) {
  constexpr std::uint64_t kTailSize = 256;
  const std::optional<io::Status> status = io::link_status_of(path);
  if (!status) return {};
  if (status->type != io::Status::Type::file) return "not a file";
  std::string tail(std::min(kTailSize, status->size), '\0');
  io::File::open(path).read_at(status->size - tail.size(), mutable_bytes_of(tail));
  return Node::bytes(std::to_string(status->size) + ':' + tail);
}

std::vector<std::string> parts_still_to_go(const io::Path& journal) {
  const Node stamps = container::decode_tree(io::read_file(journal, limits::kStructureBytes));
  std::vector<std::string> parts;
  for (const auto& [name, stamp] : stamps.map()) {
    if (!io::is_plain_name(name.as_text())) continue;
    const Node found = stamp_of(journal.parent_path() / name.as_text());
    if (found.is(Kind::null)) continue;
    // The removal never began, or the checkpoint has been saved again.
    if (name == stamps.map().begin()->key || found != stamp) return {};
    parts.push_back(name.as_text());
  }
  return parts;
}

std::uint64_t size_of_tree(const io::Path& path) {
  std::uint64_t size = 0;
  if (const std::optional<io::Status> status = io::link_status_of(path)) {
    visit_tree(path, *status, [&](const io::Path&, const io::Status& inner) {
      if (inner.link_count == 1) size += file_of(inner).size;
    });
  }
  return size;
}

// `lock` keeps a writer that has only just created its temporary from going on with it.
bool is_abandoned(const io::Path& temporary, const io::Status& status,
                  std::optional<io::File>& lock) {
  const auto age = Time::clock::now() - status.modified;
  if (status.type == io::Status::Type::link) return age >= kLinkAbandoned;
  if (status.type != io::Status::Type::file) return false;
  const io::LockResult result = lock.emplace(temporary, O_RDONLY).try_lock(io::LockKind::shared);
  return result == io::LockResult::taken ||
         (result == io::LockResult::unsupported && age >= kSurelyAbandoned);
}

std::optional<Remains> examine(const io::Path& hidden, std::optional<io::File>& lock) {
  const std::string name = hidden.filename();
  const std::optional<io::Status> status = io::link_status_of(hidden);
  if (!status) return std::nullopt;
  Remains remains;
  if (name.ends_with(kJournalSuffix) && status->type == io::Status::Type::file) {
    remains.parts = parts_still_to_go(hidden);
  } else if (name.ends_with(kMetricsSuffix)) {
    const std::string owner = name.substr(1, name.size() - 1 - kMetricsSuffix.size());
    const bool may_be_cut = note_name(owner + '.', kMetricsSuffix) == name;
    if (may_be_cut || io::link_status_of(hidden.parent_path() / owner)) return std::nullopt;
  } else if (io::is_temporary_name(name)) {
    if (!is_abandoned(hidden, *status, lock)) return std::nullopt;
  } else if (!name.ends_with(kTrashSuffix)) {
    return std::nullopt;
  }
  remains.size = size_of_tree(hidden);
  for (const std::string& part : remains.parts) {
    remains.size += size_of_tree(hidden.parent_path() / part);
  }
  return remains;
}

std::optional<Remains> try_to_examine(const io::Path& hidden, std::optional<io::File>& lock) {
  try {
    return examine(hidden, lock);
  } catch (const Error&) {
    return std::nullopt;  // It has gone, or it is unreadable and so is left alone.
  }
}

}  // namespace

void discard(std::span<const io::Path> parts) {
  if (parts.size() == 1) {
    discard_one(parts[0]);
    return;
  }
  Map stamps;
  for (const io::Path& part : parts) stamps.set(part.filename().string(), stamp_of(part));
  const io::Path journal = hidden_sibling(parts[0], kJournalSuffix);
  try {
    io::write_file(journal, container::encode_tree(stamps));
  } catch (const Error& error) {
    // A full disk is when removal matters most. What a kill then leaves is merely unfinished.
    if (error.system_code() != ENOSPC && error.system_code() != EDQUOT) throw;
  }
  // Until a folder is flushed, a power cut may keep any of its changes and lose the others.
  discard_one(parts[0]);
  io::sync_directory(io::directory_of(journal));
  for (const io::Path& part : parts.subspan(1)) discard_one(part);
  io::sync_directory(io::directory_of(journal));
  io::remove_file(journal);
}

std::optional<Remains> remains_at(const io::Path& hidden) {
  std::optional<io::File> lock;
  return try_to_examine(hidden, lock);
}

void clear_remains(const io::Path& hidden) {
  std::optional<io::File> lock;
  const std::optional<Remains> remains = try_to_examine(hidden, lock);
  if (!remains) return;
  for (const std::string& part : remains->parts) discard_one(hidden.parent_path() / part);
  io::remove_tree(hidden);
}

}  // namespace ckpt::catalog
