#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "core/bytes.h"
#include "core/fail.h"
#include "io/system.h"
#include "io/temporary.h"

namespace ckpt::io {
namespace {

template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

std::chrono::system_clock::time_point to_time(timespec raw) {
  using std::chrono::nanoseconds, std::chrono::seconds;
  return std::chrono::system_clock::time_point(seconds(raw.tv_sec) + nanoseconds(raw.tv_nsec));
}

Status to_status(const struct stat& raw) {
  using Type = Status::Type;
  Type type = Type::other;
  if (S_ISREG(raw.st_mode)) type = Type::file;
  if (S_ISDIR(raw.st_mode)) type = Type::directory;
  if (S_ISLNK(raw.st_mode)) type = Type::link;
  return {.type = type,
          .size = static_cast<std::uint64_t>(raw.st_size),
          .device = raw.st_dev,
          .inode = raw.st_ino,
          .link_count = raw.st_nlink,
          .permissions = static_cast<std::filesystem::perms>(raw.st_mode & 0777),
          .modified = to_time(raw.st_mtim),
          .changed = to_time(raw.st_ctim)};
}

std::optional<Status> path_status(const Path& path, bool follow_links) {
  struct stat raw{};
  if (system().stat(path.c_str(), &raw, follow_links) == 0) return to_status(raw);
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  fail_with_errno("examine", path);
}

int lock_operation(LockKind kind) { return kind == LockKind::shared ? LOCK_SH : LOCK_EX; }

// What one thread has read ahead, once it has made several tiny reads close to each other.
struct ReadAhead {
  static constexpr std::size_t kTiny = 8 << 10;
  static constexpr std::size_t kWindow = 64 << 10;
  static constexpr int kReadsBeforeStarting = 8;

  std::uint64_t file = 0, previous_end = 0, start = 0;
  int neighbours = 0;
  Buffer window;
};

class FileSource final : public Source {
 public:
  explicit FileSource(File file) : file_(std::move(file)), size_(file_.status().size) {
    static std::atomic<std::uint64_t> files = 0;
    id_ = ++files;
    system().read_further_ahead(file_.descriptor());
  }

  std::uint64_t size() const override { return size_; }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    if (out.size() > ReadAhead::kTiny || !fill_from_window(offset, out)) read_exactly(offset, out);
  }

  bool fill_from_window(std::uint64_t offset, MutableBytes out) const {
    // Two, because comparing or predicting reads two files by turns.
    thread_local std::array<ReadAhead, 2> states;
    ReadAhead& ahead = states[id_ % states.size()];
    if (std::exchange(ahead.file, id_) != id_) {
      ahead.window.clear();
      ahead.neighbours = 0;
    }
    const bool near = offset - ahead.previous_end <= ReadAhead::kTiny;
    ahead.neighbours = near ? std::min(ahead.neighbours + 1, ReadAhead::kReadsBeforeStarting) : 0;
    ahead.previous_end = offset + out.size();
    if (offset < ahead.start || offset + out.size() > ahead.start + ahead.window.size()) {
      if (ahead.neighbours < ReadAhead::kReadsBeforeStarting) return false;
      ahead.file = 0;  // Until the window is good.
      ahead.start = offset;
      read_exactly(
          offset, ahead.window.resize(std::min<std::uint64_t>(ReadAhead::kWindow, size_ - offset)));
      ahead.file = id_;
    }
    std::memcpy(out.data(), ahead.window.data() + (offset - ahead.start), out.size());
    return true;
  }

  void read_exactly(std::uint64_t offset, MutableBytes out) const {
    if (file_.read_at(offset, out) == out.size()) return;
    throw Error(ErrorKind::corrupt, "the file was truncated while it was being read")
        .in_file(file_.name());
  }

  File file_;
  std::uint64_t size_;
  std::uint64_t id_;
};

}  // namespace

std::optional<Status> status_of(const Path& path) { return path_status(path, true); }
std::optional<Status> link_status_of(const Path& path) { return path_status(path, false); }

File::File(const Path& path, int flags, std::filesystem::perms permissions, const std::string& name)
    : name_(name.empty() ? path.string() : name) {
  fd_ = uninterrupted(
      [&] { return system().open(path.c_str(), flags, static_cast<mode_t>(permissions)); });
  if (fd_ < 0) fail_with_errno((flags & O_CREAT) != 0 ? "create" : "open", name_);
}

File File::open(const Path& path) { return {path, O_RDONLY}; }

File File::borrowed(int fd, std::string name) { return {fd, std::move(name)}; }

File File::scratch(const Path& directory) {
  const char* configured = std::getenv("TMPDIR");
  // Not /tmp, which is often held in memory.
  const Path fallback = configured && *configured != 0 ? configured : "/var/tmp";
  const Path path = temporary_sibling((directory.empty() ? fallback : directory) / "spool");
  File file(path, O_RDWR | O_CREAT | O_EXCL, std::filesystem::perms(0600));
  if (system().unlink(path.c_str()) != 0) fail_with_errno("remove", path);
  return file;
}

File::File(File&& other) noexcept { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(owned_, other.owned_);
  std::swap(locking_process_, other.locking_process_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() { release(); }

int File::release() noexcept {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || !owned_) return 0;
  // A forked child shares the lock: it must neither prolong it nor end it.
  if (locking_process_ != 0 && locking_process_ == ::getpid()) system().flock(fd, LOCK_UN);
  return system().close(fd);
}

void File::close() {
  if (release() != 0 && errno != EINTR) fail_with_errno("close", name_);
}

Status File::status() const {
  struct stat raw{};
  if (system().fstat(fd_, &raw) != 0) fail_with_errno("examine", name_);
  return to_status(raw);
}

std::size_t File::read_some(MutableBytes out) {
  const ssize_t count = uninterrupted([&] { return system().read(fd_, out); });
  if (count < 0) fail_with_errno("read", name_);
  return count;
}

std::size_t File::read_at(std::uint64_t offset, MutableBytes out) const {
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count =
        uninterrupted([&] { return system().pread(fd_, out.subspan(done), offset + done); });
    if (count < 0) fail_with_errno("read", name_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

void File::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted([&] { return system().write(fd_, bytes); });
    if (count < 0) fail_with_errno("write", name_);
    bytes = bytes.subspan(count);
  }
}

void File::sync() {
  if (system().fsync(fd_) != 0) fail_with_errno("flush to disk", name_);
}

LockResult File::try_lock(LockKind kind) { return apply_lock(lock_operation(kind) | LOCK_NB); }
LockResult File::lock(LockKind kind) { return apply_lock(lock_operation(kind)); }

LockResult File::apply_lock(int operation) {
  if (uninterrupted([&] { return system().flock(fd_, operation); }) == 0) {
    locking_process_ = ::getpid();
    return LockResult::taken;
  }
  if (errno == EWOULDBLOCK) return LockResult::busy;
  // NFS answers EBADF to an exclusive lock on a descriptor that is not open for writing.
  for (const int code : {ENOSYS, ENOLCK, EOPNOTSUPP, EINVAL, EBADF}) {
    if (errno == code) return LockResult::unsupported;
  }
  fail_with_errno("lock", name_);
}

SourcePtr file_source(File file) { return std::make_shared<FileSource>(std::move(file)); }

}  // namespace ckpt::io
