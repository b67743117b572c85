// Disks that fail and disks that lose power, behind the library's one door to the file system.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "io/system.h"

namespace ckpt::test {

// Never waits for the real disk, which keeps its power.
class HastyDisk : public io::System {
 public:
  int fsync(int) override { return 0; }
};

// Passes every call through around().
class InterceptedDisk : public HastyDisk {
 public:
  int open(const char* path, int flags, mode_t mode) override;
  int close(int fd) override;
  ssize_t read(int fd, MutableBytes out) override;
  ssize_t pread(int fd, MutableBytes out, std::uint64_t offset) override;
  ssize_t write(int fd, Bytes bytes) override;
  int fsync(int fd) override;
  int flock(int fd, int operation) override;
  int fchmod(int fd, mode_t mode) override;
  int fstat(int fd, struct stat* status) override;
  int stat(const char* path, struct stat* status, bool follow_links) override;
  int rename(const char* from, const char* to, bool replace) override;
  int link(const char* from, const char* to) override;
  int symlink(const char* target, const char* path) override;
  ssize_t readlink(const char* path, MutableBytes out) override;
  int unlink(const char* path) override;
  int mkdir(const char* path) override;
  int rmdir(const char* path) override;
  int list(const char* path, std::vector<std::string>& names) override;

 protected:
  struct Call {
    std::string_view name;
    std::function<ssize_t()> run;
    int fd = -1;
  };

  // One call at a time.
  virtual ssize_t around(const Call& call) = 0;

 private:
  ssize_t intercept(const Call& call);

  std::mutex mutex_;
};

// Fails the calls for which `error_for(name, number)` gives an errno. Calls count from 0.
class FailingDisk final : public InterceptedDisk {
 public:
  explicit FailingDisk(std::function<int(std::string_view name, int number)> error_for)
      : error_for_(std::move(error_for)) {}

  int failures() const { return failures_; }
  // Whether a descriptor was synced again after its sync had failed.
  bool retried_a_sync() const { return retried_a_sync_; }

 private:
  ssize_t around(const Call& call) override;

  std::function<int(std::string_view, int)> error_for_;
  int calls_ = 0, failures_ = 0;
  std::set<int> unsynced_;
  bool retried_a_sync_ = false;
};

// The contents of a directory tree: each path, and what it holds.
struct Image {
  enum class Type : std::uint8_t { file, directory, link };
  using Entry = std::pair<Type, std::string>;

  std::map<std::filesystem::path, Entry> entries;

  void write_to(const std::filesystem::path& directory) const;
  auto operator<=>(const Image&) const = default;
};

// Notes, after every call, each state in which a power cut could leave a directory: files hold what
// was last synced, and each entry changed since its directory was synced is either old or new.
class VolatileDisk final : public InterceptedDisk {
 public:
  // The sync with that number, counting from 0, does nothing. It fails if there is an errno.
  struct LostSync {
    int number = -1;
    int error = 0;
  };

  VolatileDisk(std::filesystem::path root, LostSync lost);
  ~VolatileDisk() override;

  int sync_count() const { return syncs_; }
  const std::set<Image>& all_images() const { return images_; }
  std::set<Image> present_images();

 private:
  using Listing = std::map<std::string, ino_t>;
  struct Inode {
    Image::Type type;
    int pin;             // An open descriptor, so that its number is not used again.
    std::string data{};  // As last synced; a link's target.
    Listing synced{}, present{};
  };

  ssize_t around(const Call& call) override;
  ino_t observe(const std::filesystem::path& path);
  void make_durable(Inode& inode);
  std::vector<Image> images_of(ino_t number, const std::filesystem::path& path) const;

  std::filesystem::path root_;
  LostSync lost_;
  int syncs_ = 0;
  std::map<ino_t, Inode> inodes_;
  std::set<Image> images_;
};

}  // namespace ckpt::test
