#include "io/write_behind.h"

#include <ckpt/error.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <new>

#include "io/system.h"

namespace ckpt::io {
namespace {

constexpr std::size_t kBufferSize = 4 << 20;
constexpr std::size_t kBuffers = 4;
constexpr std::size_t kHugePage = 2 << 20;
constexpr std::size_t kMappingSize = kBuffers * kBufferSize + kHugePage;

// From the last small file, since clearing a huge page takes as long as writing one.
std::atomic<std::byte*> spare_mapping = nullptr;

std::byte* map_buffers() {
  if (std::byte* spare = spare_mapping.exchange(nullptr)) return spare;
  void* memory =
      ::mmap(nullptr, kMappingSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  ::madvise(memory, kMappingSize, MADV_HUGEPAGE);
  // Trainers fork data loaders, and open(2) forbids sharing direct-I/O buffers with a child.
  ::madvise(memory, kMappingSize, MADV_WIPEONFORK);
  return static_cast<std::byte*>(memory);
}

}  // namespace

WriteBehind::WriteBehind(File& file) : file_(file), mapping_(map_buffers()) {}

WriteBehind::~WriteBehind() {
  stop();
  if (submitted_ == 0) mapping_ = spare_mapping.exchange(mapping_);
  if (mapping_) ::munmap(mapping_, kMappingSize);
}

std::byte* WriteBehind::buffer(std::uint64_t number) const {
  const std::size_t padding = -reinterpret_cast<std::uintptr_t>(mapping_) % kHugePage;
  return mapping_ + padding + number % kBuffers * kBufferSize;
}

void WriteBehind::write(Bytes bytes) {
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kBufferSize - filled_);
    std::memcpy(buffer(submitted_) + filled_, bytes.data(), count);
    bytes = bytes.subspan(count);
    filled_ += count;
    if (filled_ == kBufferSize) submit();
  }
}

void WriteBehind::submit() {
  if (submitted_ == 0) {
    direct_ = system().bypass_cache(file_.descriptor(), true) == 0;
    thread_ = std::thread([this] { run(); });
  }
  std::unique_lock lock(mutex_);
  ++submitted_;
  filled_ = 0;
  changed_.notify_all();
  changed_.wait(lock, [&] { return failure_ || submitted_ - written_ < kBuffers; });
  if (failure_) std::rethrow_exception(failure_);
}

void WriteBehind::run() {
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return stopping_ || written_ < submitted_; });
    if (written_ == submitted_) return;
    const std::uint64_t number = written_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      write_buffer(number);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++written_;
    changed_.notify_all();
  }
}

void WriteBehind::write_buffer(std::uint64_t number) {
  Bytes bytes(buffer(number), kBufferSize);
  if (direct_) {
    const ssize_t count = system().write(file_.descriptor(), bytes);
    if (count == static_cast<ssize_t>(kBufferSize)) return;
    if (count < 0 && errno != EINVAL && errno != EINTR) fail_with_errno("write", file_.name());
    // Refused, or cut short and so no longer aligned: go on through the page cache.
    if (count > 0) bytes = bytes.subspan(count);
    system().bypass_cache(file_.descriptor(), false);
    direct_ = false;
  }
  file_.write(bytes);
  system().start_writeback(file_.descriptor(), number * kBufferSize, kBufferSize);
}

void WriteBehind::stop() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void WriteBehind::finish() {
  stop();
  if (failure_) std::rethrow_exception(failure_);
  if (direct_) system().bypass_cache(file_.descriptor(), false);
  file_.write({buffer(submitted_), filled_});
}

}  // namespace ckpt::io
