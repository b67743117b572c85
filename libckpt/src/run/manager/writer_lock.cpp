#include "run/manager/writer_lock.h"

#include <ckpt/error.h>
#include <fcntl.h>
#include <pthread.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "core/bytes.h"
#include "io/system.h"

namespace ckpt::manager {
namespace {

constexpr std::string_view kName = ".ckpt-writer";

// A forked child, such as a data loader's worker, would keep the lock alive after its parent was
// killed, and so refuse the restarted trainer. It closes its copies of these descriptors at once.
struct Held {
  std::mutex mutex;
  std::vector<int> descriptors;
};

Held& held() {
  // Never destroyed, since a manager may be a static object too.
  static Held* const all = [] {
    ::pthread_atfork([] { held().mutex.lock(); }, [] { held().mutex.unlock(); },
                     [] {
                       for (const int fd : held().descriptors) io::system().close(fd);
                       held().descriptors.clear();
                       held().mutex.unlock();
                     });
    return new Held;
  }();
  return *all;
}

io::File take(const io::Path& path) {
  while (true) {
    io::File file(path, O_RDWR | O_CREAT | O_NOFOLLOW, std::filesystem::perms(0666));
    const io::LockResult result = file.try_lock(io::LockKind::exclusive);
    if (result == io::LockResult::busy) {
      throw Error(ErrorKind::io,
                  "another writer is saving to this directory; stop it, or use another directory",
                  EBUSY)
          .in_file(path.parent_path().string());
    }
    // The writer before may have removed the file between the two calls.
    const auto present = io::link_status_of(path);
    if (present && present->same_file(file.status())) return file;
  }
}

}  // namespace

WriterLock::WriterLock(const io::Path& directory, std::string_view signature)
    : path_(directory / kName), file_(take(path_)) {
  // Without it, a successor merely tidies up later.
  io::system().write(file_.descriptor(), bytes_of(signature));
  const std::scoped_lock lock(held().mutex);
  held().descriptors.push_back(file_.descriptor());
}

bool WriterLock::bears(const io::Path& directory, std::string_view signature) {
  if (!io::is_file(io::link_status_of(directory / kName))) return false;
  std::string found(signature.size(), '\0');
  io::File::open(directory / kName).read_at(0, mutable_bytes_of(found));
  return found == signature;
}

WriterLock::~WriterLock() {
  // If this fails, the file stays behind and the next writer uses it.
  io::system().unlink(path_.c_str());
  const std::scoped_lock lock(held().mutex);
  std::erase(held().descriptors, file_.descriptor());
}

}  // namespace ckpt::manager
