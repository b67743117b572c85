#pragma once

#include "io/file.h"

namespace ckpt::manager {

// Makes this process the one writer of a directory, until it is destroyed or the process dies.
// Where the file system has no locks, it excludes nobody.
class WriterLock {
 public:
  // Throws `io`, with EBUSY, if there is another writer.
  explicit WriterLock(const io::Path& directory);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

 private:
  io::Path path_;
  io::File file_;
};

}  // namespace ckpt::manager
