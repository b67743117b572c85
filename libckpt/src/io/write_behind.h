#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "io/file.h"

namespace ckpt::io {

// Appends to a new file from a second thread, so that the disk works while the caller computes and
// the final fsync has little left to do. A file smaller than one buffer needs no thread.
class WriteBehind {
 public:
  explicit WriteBehind(File& file);
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;
  ~WriteBehind();

  void write(Bytes bytes);
  // Returns once the kernel has everything.
  void finish();

 private:
  std::byte* buffer(std::uint64_t number) const;
  void submit();
  void run();
  void write_buffer(std::uint64_t number);
  void stop();

  File& file_;
  std::byte* mapping_;
  std::size_t filled_ = 0;
  bool direct_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t submitted_ = 0, written_ = 0;  // In buffers.
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace ckpt::io
