#include "io/directory.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "core/bytes.h"
#include "io/system.h"
#include "io/temporary.h"

namespace ckpt::io {
namespace {

bool removed(int result, const Path& path) {
  if (result != 0 && errno != ENOENT) fail_with_errno("remove", path);
  return result == 0;
}

bool is_unsupported(int code) {
  return code == EINVAL || code == ENOSYS || code == EOPNOTSUPP || code == EPERM;
}

// Where RENAME_NOREPLACE is missing, link() is as atomic; where that is missing too, look first.
int rename_exclusively(const Path& from, const Path& to) {
  if (system().rename(from.c_str(), to.c_str(), false) == 0) return 0;
  if (!is_unsupported(errno)) return -1;
  if (system().link(from.c_str(), to.c_str()) == 0) return system().unlink(from.c_str());
  if (!is_unsupported(errno)) return -1;
  if (!link_status_of(to)) return system().rename(from.c_str(), to.c_str(), true);
  errno = EEXIST;
  return -1;
}

}  // namespace

Path directory_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

std::vector<std::string> list_directory(const Path& directory) {
  std::vector<std::string> names;
  if (system().list(directory.c_str(), names) != 0) fail_with_errno("list", directory);
  std::ranges::sort(names);
  return names;
}

void sync_directory(const Path& directory) {
  const File file(directory, O_RDONLY | O_DIRECTORY);
  if (system().fsync(file.descriptor()) != 0 && errno != EINVAL && errno != EBADF) {
    fail_with_errno("flush to disk", directory);
  }
}

void make_directories(const Path& directory) {
  if (!directory.has_filename() && directory.has_relative_path()) {
    make_directories(directory.parent_path());
    return;
  }
  if (directory.empty() || status_of(directory)) return;
  make_directories(directory.parent_path());
  if (system().mkdir(directory.c_str()) != 0 && errno != EEXIST) {
    fail_with_errno("create", directory);
  }
  sync_directory(directory_of(directory));
}

bool remove_file(const Path& path) { return removed(system().unlink(path.c_str()), path); }

bool remove_tree(const Path& path) {
  const std::optional<Status> found = link_status_of(path);
  if (!found) return false;
  if (found->type != Status::Type::directory) return remove_file(path);
  std::vector<std::string> names;
  if (!removed(system().list(path.c_str(), names), path)) return false;
  for (const std::string& name : names) remove_tree(path / name);
  return removed(system().rmdir(path.c_str()), path);
}

void rename(const Path& from, const Path& to, bool replace) {
  const int result =
      replace ? system().rename(from.c_str(), to.c_str(), true) : rename_exclusively(from, to);
  if (result != 0) fail_with_errno("rename into place", to);
}

bool add_name(const Path& file, const Path& name) {
  if (system().link(file.c_str(), name.c_str()) == 0) return true;
  if (!is_unsupported(errno)) fail_with_errno("create the link", name);
  return false;
}

Path read_link(const Path& link) {
  std::string target(PATH_MAX, '\0');
  const ssize_t length = system().readlink(link.c_str(), mutable_bytes_of(target));
  if (length < 0) fail_with_errno("read the link", link);
  target.resize(length);
  return target;
}

Path follow_links(Path path) {
  constexpr int kLongestChain = 40;  // As in the kernel.
  for (int followed = 0; followed < kLongestChain; ++followed) {
    const std::optional<Status> found = link_status_of(path);
    if (!found || found->type != Status::Type::link) break;
    path = path.parent_path() / read_link(path);
  }
  return path;
}

void replace_link(const Path& link, const Path& target) {
  Temporary temporary(link);
  temporary.create([&] {
    if (system().symlink(target.c_str(), temporary.path().c_str()) != 0) {
      fail_with_errno("create the link", link);
    }
  });
  temporary.publish(true);
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == name.npos &&
         name.find('\0') == name.npos;
}

}  // namespace ckpt::io
