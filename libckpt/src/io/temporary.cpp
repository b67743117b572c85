#include "io/temporary.h"

#include <ckpt/stream.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "core/fail.h"
#include "io/directory.h"
#include "io/system.h"

namespace ckpt {
namespace {

constexpr std::string_view kSuffix = ".ckpt-tmp";
// Leaves room for the rest within the usual limit of 255 bytes.
constexpr std::size_t kLongestStem = 200;

struct Unfinished {
  std::shared_mutex publishing;
  std::mutex mutex;
  std::set<std::string> paths;
  bool abandoned = false;
};

Unfinished& unfinished() {
  // Never destroyed: a signal can arrive while the process exits.
  static Unfinished* const instance = [] {
    ::pthread_atfork([] { unfinished().mutex.lock(); }, [] { unfinished().mutex.unlock(); },
                     [] {
                       unfinished().paths.clear();
                       unfinished().mutex.unlock();
                     });
    return new Unfinished;
  }();
  return *instance;
}

}  // namespace

void abandon_unfinished_files() {
  const std::scoped_lock published(unfinished().publishing);
  const std::scoped_lock lock(unfinished().mutex);
  unfinished().abandoned = true;
  for (const std::string& path : unfinished().paths) io::system().unlink(path.c_str());
}

namespace io {

std::string random_name() {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof bits) != 0) fail_with_errno("get random bytes", "");
  return fmt::format("{:016x}", bits);
}

Path temporary_sibling(const Path& path) {
  std::string stem = path.filename();
  std::size_t length = std::min(stem.size(), kLongestStem);
  while (length > 0 && (stem[length] & 0xc0) == 0x80) --length;
  stem.resize(length);
  return path.parent_path() / fmt::format(".{}.{}{}", stem, random_name(), kSuffix);
}

std::shared_lock<std::shared_mutex> hold_off_abandonment() {
  return std::shared_lock(unfinished().publishing);
}

bool is_temporary_name(std::string_view name) {
  return name.starts_with('.') && name.ends_with(kSuffix);
}

Temporary::Temporary(Path destination)
    : destination_(std::move(destination)), path_(temporary_sibling(destination_)) {}

Temporary::~Temporary() {
  if (process_ != ::getpid()) return;
  system().unlink(path_.c_str());
  const std::scoped_lock lock(unfinished().mutex);
  unfinished().paths.erase(path_);
}

void Temporary::create(const std::function<void()>& make) {
  const std::scoped_lock lock(unfinished().mutex);
  if (unfinished().abandoned) {
    throw Error(ErrorKind::io, "the process is stopping", ECANCELED).in_file(destination_.string());
  }
  make();
  process_ = ::getpid();
  unfinished().paths.insert(path_);
}

void Temporary::publish(bool replace) {
  rename(path_, destination_, replace);
  process_ = 0;
  const std::scoped_lock lock(unfinished().mutex);
  unfinished().paths.erase(path_);
}

}  // namespace io
}  // namespace ckpt
