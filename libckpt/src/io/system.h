// The one door to the file system. Tests put a failing disk behind it.
#pragma once

#include <ckpt/source.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <string>
#include <vector>

namespace ckpt::io {

// Each method is the system call of its name: it returns -1 and sets errno on failure.
class System {
 public:
  System() = default;
  System(const System&) = delete;
  System& operator=(const System&) = delete;
  virtual ~System() = default;

  virtual int open(const char* path, int flags, mode_t mode);
  virtual int close(int fd);
  virtual ssize_t read(int fd, MutableBytes out);
  virtual ssize_t pread(int fd, MutableBytes out, std::uint64_t offset);
  virtual ssize_t write(int fd, Bytes bytes);
  virtual int fsync(int fd);
  virtual int flock(int fd, int operation);
  virtual int fchmod(int fd, mode_t mode);
  virtual int fstat(int fd, struct stat* status);
  virtual int stat(const char* path, struct stat* status, bool follow_links);
  // Without `replace`, RENAME_NOREPLACE.
  virtual int rename(const char* from, const char* to, bool replace);
  virtual int link(const char* from, const char* to);
  virtual int symlink(const char* target, const char* path);
  virtual ssize_t readlink(const char* path, MutableBytes out);
  virtual int unlink(const char* path);
  virtual int mkdir(const char* path);
  virtual int rmdir(const char* path);
  // The names in a directory, without "." and "..".
  virtual int list(const char* path, std::vector<std::string>& names);

  // Hints for speed, which may fail without harm.
  virtual int read_further_ahead(int fd);
  virtual int widen_pipe(int fd);
  virtual int start_writeback(int fd, std::uint64_t offset, std::uint64_t size);
  // Switches O_DIRECT. Switching it on fails except on local file systems where it pays.
  virtual int bypass_cache(int fd, bool bypass);
};

System& system();

// While it lives, system() is `replacement`.
class ScopedSystem {
 public:
  explicit ScopedSystem(System& replacement);
  ScopedSystem(const ScopedSystem&) = delete;
  ScopedSystem& operator=(const ScopedSystem&) = delete;
  ~ScopedSystem();

 private:
  System* previous_;
};

// Throws errno as an Error: "`file`: cannot `action`: No space left on device".
[[noreturn]] void fail_with_errno(std::string_view action, const std::string& file);

}  // namespace ckpt::io
