#pragma once

#include "io/file.h"

namespace ckpt::manager {

// Makes this process the one writer of a directory, until it is destroyed or the process dies.
// Where the file system has no locks, it excludes nobody.
class WriterLock {
 public:
  // Throws `io`, with EBUSY, if there is another writer. A process that is killed leaves
  // `signature` behind, which ends with its only line break.
  WriterLock(const io::Path& directory, std::string_view signature);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

  // Whether the directory's writer, living or killed, has that signature.
  static bool bears(const io::Path& directory, std::string_view signature);

 private:
  io::Path path_;
  io::File file_;
};

}  // namespace ckpt::manager
