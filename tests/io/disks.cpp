#include "disks.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>

namespace ckpt::test {

namespace fs = std::filesystem;

ssize_t InterceptedDisk::intercept(const Call& call) {
  const std::scoped_lock lock(mutex_);
  return around(call);
}

int InterceptedDisk::open(const char* path, int flags, mode_t mode) {
  return intercept({"open", [&] { return System::open(path, flags, mode); }});
}
int InterceptedDisk::close(int fd) {
  return intercept({"close", [&] { return System::close(fd); }, fd});
}
ssize_t InterceptedDisk::read(int fd, MutableBytes out) {
  return intercept({"read", [&] { return System::read(fd, out); }, fd});
}
ssize_t InterceptedDisk::pread(int fd, MutableBytes out, std::uint64_t offset) {
  return intercept({"pread", [&] { return System::pread(fd, out, offset); }, fd});
}
ssize_t InterceptedDisk::write(int fd, Bytes bytes) {
  return intercept({"write", [&] { return System::write(fd, bytes); }, fd});
}
int InterceptedDisk::fsync(int fd) {
  return intercept({"fsync", [&] { return HastyDisk::fsync(fd); }, fd});
}
int InterceptedDisk::flock(int fd, int operation) {
  return intercept({"flock", [&] { return System::flock(fd, operation); }, fd});
}
int InterceptedDisk::fchmod(int fd, mode_t mode) {
  return intercept({"fchmod", [&] { return System::fchmod(fd, mode); }, fd});
}
int InterceptedDisk::fstat(int fd, struct stat* status) {
  return intercept({"fstat", [&] { return System::fstat(fd, status); }, fd});
}
int InterceptedDisk::stat(const char* path, struct stat* status, bool follow_links) {
  return intercept({"stat", [&] { return System::stat(path, status, follow_links); }});
}
int InterceptedDisk::rename(const char* from, const char* to, bool replace) {
  return intercept({replace ? "rename" : "rename exclusively",
                    [&] { return System::rename(from, to, replace); }});
}
int InterceptedDisk::link(const char* from, const char* to) {
  return intercept({"link", [&] { return System::link(from, to); }});
}
int InterceptedDisk::symlink(const char* target, const char* path) {
  return intercept({"symlink", [&] { return System::symlink(target, path); }});
}
ssize_t InterceptedDisk::readlink(const char* path, MutableBytes out) {
  return intercept({"readlink", [&] { return System::readlink(path, out); }});
}
int InterceptedDisk::unlink(const char* path) {
  return intercept({"unlink", [&] { return System::unlink(path); }});
}
int InterceptedDisk::mkdir(const char* path) {
  return intercept({"mkdir", [&] { return System::mkdir(path); }});
}
int InterceptedDisk::rmdir(const char* path) {
  return intercept({"rmdir", [&] { return System::rmdir(path); }});
}
int InterceptedDisk::list(const char* path, std::vector<std::string>& names) {
  return intercept({"list", [&] { return System::list(path, names); }});
}

ssize_t FailingDisk::around(const Call& call) {
  if (call.name == "fsync" && unsynced_.contains(call.fd)) retried_a_sync_ = true;
  if (call.name == "close") unsynced_.erase(call.fd);
  const int error = error_for_(call.name, calls_++);
  if (error == 0) return call.run();
  ++failures_;
  if (call.name == "fsync") unsynced_.insert(call.fd);
  // Linux releases a descriptor even when closing it fails.
  if (call.name == "close") call.run();
  errno = error;
  return -1;
}

void Image::write_to(const fs::path& directory) const {
  for (const auto& [path, entry] : entries) {
    if (entry.first == Type::directory) fs::create_directories(directory / path);
    if (entry.first == Type::link) fs::create_symlink(entry.second, directory / path);
    if (entry.first == Type::file) std::ofstream(directory / path) << entry.second;
  }
}

VolatileDisk::VolatileDisk(fs::path root, LostSync lost) : root_(std::move(root)), lost_(lost) {
  observe(root_);
  for (auto& [number, inode] : inodes_) make_durable(inode);
}

VolatileDisk::~VolatileDisk() {
  for (const auto& [number, inode] : inodes_) ::close(inode.pin);
}

ino_t VolatileDisk::observe(const fs::path& path) {
  struct stat status{};
  ::lstat(path.c_str(), &status);
  if (!inodes_.contains(status.st_ino)) {
    Inode inode{Image::Type::file, ::open(path.c_str(), O_PATH | O_NOFOLLOW)};
    if (S_ISDIR(status.st_mode)) inode.type = Image::Type::directory;
    if (S_ISLNK(status.st_mode)) {
      inode.type = Image::Type::link;
      inode.data = fs::read_symlink(path);
    }
    inodes_.emplace(status.st_ino, inode);
  }
  if (S_ISDIR(status.st_mode)) {
    Listing listing;
    for (const auto& entry : fs::directory_iterator(path)) {
      listing[entry.path().filename()] = observe(entry.path());
    }
    inodes_.at(status.st_ino).present = listing;
  }
  return status.st_ino;
}

void VolatileDisk::make_durable(Inode& inode) {
  inode.synced = inode.present;
  if (inode.type != Image::Type::file) return;
  std::ostringstream contents;
  contents << std::ifstream("/proc/self/fd/" + std::to_string(inode.pin)).rdbuf();
  inode.data = contents.str();
}

std::vector<Image> VolatileDisk::images_of(ino_t number, const fs::path& path) const {
  const Inode& inode = inodes_.at(number);
  std::vector<Image> images{{{{path, {inode.type, inode.data}}}}};
  // What each name may lead to; 0 is nothing.
  std::map<std::string, std::set<ino_t>> choices;
  for (const auto& [name, child] : inode.synced) {
    choices[name] = {child, inode.present.contains(name) ? inode.present.at(name) : 0};
  }
  for (const auto& [name, child] : inode.present)
    choices.try_emplace(name, std::set<ino_t>{child, 0});
  for (const auto& [name, children] : choices) {
    std::vector<Image> extended;
    for (const ino_t child : children) {
      for (const Image& below :
           child == 0 ? std::vector<Image>(1) : images_of(child, path / name)) {
        for (Image image : images) {
          image.entries.insert(below.entries.begin(), below.entries.end());
          extended.push_back(std::move(image));
        }
      }
    }
    images = std::move(extended);
  }
  return images;
}

std::set<Image> VolatileDisk::present_images() {
  const std::vector<Image> images = images_of(observe(root_), ".");
  return {images.begin(), images.end()};
}

ssize_t VolatileDisk::around(const Call& call) {
  if (call.name == "fsync" && syncs_++ == lost_.number) {
    errno = lost_.error;
    return lost_.error == 0 ? 0 : -1;
  }
  const ssize_t result = call.run();
  const int error = errno;
  if (call.name == "fsync") {
    struct stat status{};
    ::fstat(call.fd, &status);
    make_durable(inodes_.at(status.st_ino));
  }
  constexpr std::array kOnlyLook{"read", "pread",    "stat",  "fstat",
                                 "list", "readlink", "flock", "close"};
  if (std::ranges::find(kOnlyLook, call.name) == kOnlyLook.end()) images_.merge(present_images());
  errno = error;
  return result;
}

}  // namespace ckpt::test
