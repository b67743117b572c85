// Bytes in order, for checkpoints that are not files: pipes, sockets, object stores.
#pragma once

#include <ckpt/source.h>

#include <filesystem>
#include <memory>
#include <string>

namespace CKPT_PUBLIC ckpt {

// Its methods are called by one thread at a time, though not always the same one.
class InputStream {
 public:
  InputStream() = default;
  InputStream(const InputStream&) = delete;
  InputStream& operator=(const InputStream&) = delete;
  virtual ~InputStream() = default;

  // For error messages.
  virtual std::string name() const = 0;
  // Reads at least one byte and returns how many, or returns 0 at the end.
  virtual std::size_t read(MutableBytes out) = 0;
};

// Its methods are called by one thread at a time, though not always the same one. Destroying it
// before commit() abandons what was written.
class OutputStream {
 public:
  OutputStream() = default;
  OutputStream(const OutputStream&) = delete;
  OutputStream& operator=(const OutputStream&) = delete;
  virtual ~OutputStream() = default;

  // For error messages.
  virtual std::string name() const = 0;
  virtual void write(Bytes bytes) = 0;
  virtual void commit() = 0;
};

// Reads a file or pipe from its start; "-" is standard input.
std::unique_ptr<InputStream> open_stream(const std::filesystem::path& path);

// Removes the temporary files of all saves under way and makes those saves fail. Call it, from an
// ordinary thread, before dying of a signal.
void abandon_unfinished_files();

}  // namespace CKPT_PUBLIC ckpt
