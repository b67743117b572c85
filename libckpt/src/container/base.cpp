#include "container/base.h"

#include <cerrno>

#include "container/index.h"
#include "core/fail.h"
#include "io/directory.h"
#include "io/output.h"
#include "io/temporary.h"

namespace ckpt::container {
namespace {

bool is_ckz(const io::File& file) {
  std::string head(kFileHeaderSize, '\0');
  head.resize(file.read_at(0, mutable_bytes_of(head)));
  return has_magic(head);
}

// The prologue is there twice, and either copy will do.
std::string read_base_name(const Source& file) {
  std::optional<BaseLink> link;
  try {
    if (!read_features(file).base) return {};
    link = Prologue::decode(read_record(file, kFileHeaderSize).payload).base;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    link = read_index(file).first.prologue.base;
  }
  return link ? link->name : "";
}

// Those who use a base hold it shared, for long. An exclusive lock is another writer's that is
// just replacing the file, and is waited for.
bool lock_unless_shared(io::File& file) {
  constexpr int kTries = 8;  // A look at the lock holds it shared for a moment, too.
  for (int i = 0; i < kTries; ++i) {
    if (file.try_lock(io::LockKind::exclusive) != io::LockResult::busy) return true;
    if (file.try_lock(io::LockKind::shared) == io::LockResult::busy) {
      file.lock(io::LockKind::exclusive);
      return true;
    }
  }
  return false;
}

// Returns the lock that keeps `path` from becoming a base.
std::optional<io::File> require_replaceable(const io::Path& path) {
  std::optional<io::File> file;
  while (true) {
    const std::optional<io::Status> present = io::link_status_of(path);
    if (!io::is_file(present)) return std::nullopt;
    if (file && present->same_file(file->status())) break;
    file.emplace(io::File::open(path));
    if (!is_ckz(*file)) return std::nullopt;
    if (!lock_unless_shared(*file)) {
      throw Error(ErrorKind::io, "is in use as the base of a file that is being written", EBUSY)
          .in_file(path.string());
    }
  }
  const std::vector<std::string> dependants = dependants_of(path);
  if (dependants.empty()) return file;
  throw Error(ErrorKind::mismatch,
              fmt::format("is the base that {} needs, so it cannot be replaced; choose another "
                          "name, or first convert that file so that it stands alone",
                          dependants.front()))
      .in_file(path.string());
}

io::File hold_base(const io::Path& wanted, const io::Path& destination) {
  const io::Path path = full_base(wanted);
  io::File base = io::File::open(path);
  base.lock(io::LockKind::shared);
  const std::optional<io::Status> still_there = io::status_of(path);
  naming_file(path.string(), [&] {
    if (!still_there || !still_there->same_file(base.status())) {
      fail(ErrorKind::not_found, "was removed or replaced before it could serve as a base");
    }
    if (destination == "-") return;
    const std::optional<io::Status> directory = io::status_of(io::directory_of(destination));
    if (directory && !directory->same_file(io::status_of(io::directory_of(path)).value())) {
      fail(ErrorKind::mismatch, "a base must lie in the same directory as the file that needs it");
    }
    if (path.filename() == destination.filename()) {
      fail(ErrorKind::mismatch, "cannot be replaced by a file that has it as its base");
    }
  });
  return base;
}

class GuardedOutput final : public OutputStream {
 public:
  GuardedOutput(const io::Path& path, const SaveOptions& options)
      : path_(path), guarded_(options.replace && path != "-") {
    if (!options.base.empty()) base_ = hold_base(options.base, path);
    if (guarded_) require_replaceable(path_);
    output_ = io::open_output(path, {options.replace, options.permissions});
  }

  std::string name() const override { return output_->name(); }
  void write(Bytes bytes) override { output_->write(bytes); }

  void commit() override {
    // Again, for it may have become a base in the meantime.
    const std::optional<io::File> lock = guarded_ ? require_replaceable(path_) : std::nullopt;
    output_->commit();
    base_.reset();
  }

 private:
  io::Path path_;
  bool guarded_;
  std::optional<io::File> base_;
  std::unique_ptr<OutputStream> output_;
};

}  // namespace

std::string base_of(const std::filesystem::path& path) {
  if (!io::is_file(io::status_of(path))) return {};
  try {
    io::File file = io::File::open(path);
    return is_ckz(file) ? read_base_name(*io::file_source(std::move(file))) : "";
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::corrupt || error.kind() == ErrorKind::not_found) return {};
    throw error.in_file(path.string());
  }
}

std::vector<std::string> dependants_of(const std::filesystem::path& file) {
  const io::Path directory = io::directory_of(file);
  std::vector<std::string> dependants;
  for (const std::string& name : io::list_directory(directory)) {
    // A link's base lies beside its target, and a temporary's writer holds its own.
    if (io::is_temporary_name(name) || !io::is_file(io::link_status_of(directory / name))) continue;
    try {
      if (base_of(directory / name) == file.filename()) dependants.push_back(name);
    } catch (const Error& error) {
      // In a shared directory there are always files of other people.
      if (error.system_code() != EACCES || name.ends_with(".ckz")) throw;
    }
  }
  return dependants;
}

std::filesystem::path full_base(const std::filesystem::path& wanted) {
  const io::Path path = io::follow_links(wanted);
  const std::string further = base_of(path);
  return io::is_plain_name(further) ? path.parent_path() / further : path;
}

std::unique_ptr<OutputStream> open_destination(const std::filesystem::path& path,
                                               const SaveOptions& options) {
  return std::make_unique<GuardedOutput>(path, options);
}

}  // namespace ckpt::container
