#include "io/system.h"

#include <ckpt/error.h>
#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace ckpt::io {
namespace {

std::atomic<System*> replacement_system = nullptr;

}  // namespace

int System::open(const char* path, int flags, mode_t mode) {
  return ::open(path, flags | O_CLOEXEC, mode);
}
int System::close(int fd) { return ::close(fd); }
ssize_t System::read(int fd, MutableBytes out) { return ::read(fd, out.data(), out.size()); }
ssize_t System::pread(int fd, MutableBytes out, std::uint64_t offset) {
  return ::pread(fd, out.data(), out.size(), static_cast<off_t>(offset));
}
ssize_t System::write(int fd, Bytes bytes) { return ::write(fd, bytes.data(), bytes.size()); }
int System::fsync(int fd) { return ::fsync(fd); }
int System::flock(int fd, int operation) { return ::flock(fd, operation); }
int System::fchmod(int fd, mode_t mode) { return ::fchmod(fd, mode); }
int System::fstat(int fd, struct stat* status) { return ::fstat(fd, status); }
int System::stat(const char* path, struct stat* status, bool follow_links) {
  return ::fstatat(AT_FDCWD, path, status, follow_links ? 0 : AT_SYMLINK_NOFOLLOW);
}
int System::rename(const char* from, const char* to, bool replace) {
  return replace ? ::rename(from, to) : ::renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
}
int System::link(const char* from, const char* to) { return ::link(from, to); }
int System::symlink(const char* target, const char* path) { return ::symlink(target, path); }
ssize_t System::readlink(const char* path, MutableBytes out) {
  return ::readlink(path, reinterpret_cast<char*>(out.data()), out.size());
}
int System::unlink(const char* path) { return ::unlink(path); }
int System::mkdir(const char* path) { return ::mkdir(path, 0777); }
int System::rmdir(const char* path) { return ::rmdir(path); }

int System::list(const char* path, std::vector<std::string>& names) {
  DIR* directory = ::opendir(path);
  if (!directory) return -1;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(directory);
    if (!entry) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  const int code = errno;
  ::closedir(directory);
  errno = code;
  return code == 0 ? 0 : -1;
}

int System::read_further_ahead(int fd) {
  errno = ::posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
  return errno == 0 ? 0 : -1;
}

// By default the two ends take turns after every 64 KiB. This is the most that needs no privilege.
int System::widen_pipe(int fd) { return ::fcntl(fd, F_SETPIPE_SZ, 1 << 20); }

int System::start_writeback(int fd, std::uint64_t offset, std::uint64_t size) {
  return ::sync_file_range(fd, static_cast<off_t>(offset), static_cast<off_t>(size),
                           SYNC_FILE_RANGE_WRITE);
}

int System::bypass_cache(int fd, bool bypass) {
  if (bypass) {
    // On network file systems each direct write would wait for a round trip and a commit.
    struct statfs volume{};
    if (::fstatfs(fd, &volume) != 0) return -1;
    if (volume.f_type != EXT4_SUPER_MAGIC && volume.f_type != XFS_SUPER_MAGIC) {
      errno = EOPNOTSUPP;
      return -1;
    }
  }
  const int flags = ::fcntl(fd, F_GETFL);
  return flags < 0 ? -1 : ::fcntl(fd, F_SETFL, bypass ? flags | O_DIRECT : flags & ~O_DIRECT);
}

System& system() {
  static System real;
  System* replacement = replacement_system.load(std::memory_order_acquire);
  return replacement ? *replacement : real;
}

ScopedSystem::ScopedSystem(System& replacement)
    : previous_(replacement_system.exchange(&replacement)) {}

ScopedSystem::~ScopedSystem() { replacement_system = previous_; }

void fail_with_errno(std::string_view action, const std::string& file) {
  const int code = errno;
  const std::string cause =
      fmt::format("cannot {}: {}", action, std::generic_category().message(code));
  throw Error(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, cause, code).in_file(file);
}

}  // namespace ckpt::io
