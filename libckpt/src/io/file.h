#pragma once

#include <ckpt/source.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

namespace ckpt::io {

using Path = std::filesystem::path;

struct Status {
  enum class Type : std::uint8_t { file, directory, link, other };

  Type type = Type::other;
  std::uint64_t size = 0;
  std::uint64_t device = 0, inode = 0, link_count = 0;
  std::filesystem::perms permissions{};
  std::chrono::system_clock::time_point modified{};
  // Of its contents or attributes. Unlike `modified`, no program can set it.
  std::chrono::system_clock::time_point changed{};

  bool same_file(const Status& other) const {
    return device == other.device && inode == other.inode;
  }
};

// Nothing if there is no such path. link_status_of() describes a symbolic link itself.
std::optional<Status> status_of(const Path& path);
std::optional<Status> link_status_of(const Path& path);

inline bool is_file(const std::optional<Status>& status) {
  return status && status->type == Status::Type::file;
}
inline bool is_directory(const std::optional<Status>& status) {
  return status && status->type == Status::Type::directory;
}

enum class LockKind : std::uint8_t { shared, exclusive };
enum class LockResult : std::uint8_t { taken, busy, unsupported };

// An open descriptor. Failures are thrown with the file's name.
class File {
 public:
  // `flags` are those of open(2). `name`, for messages, defaults to the path.
  File(const Path& path, int flags, std::filesystem::perms permissions = {},
       const std::string& name = {});
  static File open(const Path& path);
  // Borrows a descriptor, such as standard input, without ever closing it.
  static File borrowed(int fd, std::string name);
  // A nameless file for spooling, in `directory` or else the temporary directory.
  static File scratch(const Path& directory);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& name() const { return name_; }
  int descriptor() const { return fd_; }
  Status status() const;

  // Returns 0 only at the end.
  std::size_t read_some(MutableBytes out);
  // Returns less than out.size() only at the end.
  std::size_t read_at(std::uint64_t offset, MutableBytes out) const;
  void write(Bytes bytes);
  // After a failure the data may be gone, so never try again.
  void sync();
  // Closes and, unlike the destructor, reports failure.
  void close();

  // An advisory lock (flock) that ends with this object or the process.
  LockResult try_lock(LockKind kind);
  // Waits, so it never returns `busy`.
  LockResult lock(LockKind kind);

 private:
  File(int fd, std::string name) : fd_(fd), owned_(false), name_(std::move(name)) {}
  LockResult apply_lock(int operation);
  int release() noexcept;

  int fd_ = -1;
  bool owned_ = true;
  int locking_process_ = 0;
  std::string name_;
};

// The bytes of a regular file, at its size of now. Runs of tiny reads share a system call.
SourcePtr file_source(File file);

}  // namespace ckpt::io
