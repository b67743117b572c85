#pragma once

#include <ckpt/export.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace CKPT_PUBLIC ckpt {

enum class ErrorKind : std::uint8_t {
  not_found,    // No such file, key or checkpoint.
  corrupt,      // The stored bytes are damaged or cut short. Only this kind means damage.
  unsupported,  // Another format, a newer version, or something that the target cannot hold.
  mismatch,     // The request does not fit the data: a wrong type, shape, name or option.
  limit,        // Past a limit in docs/limits.md.
  io,           // The operating system refused; see system_code().
};

// The only exception that libckpt throws, apart from std::bad_alloc and those of your callbacks.
// what() is one line, "file: path: cause; remedy", and is safe to print on a terminal.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string cause, int system_code = 0);

  ErrorKind kind() const { return kind_; }
  // The errno behind the error, or 0.
  int system_code() const { return system_code_; }
  const std::string& file() const { return file_; }
  const std::string& path() const { return path_; }
  const std::string& cause() const { return cause_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // Copies that also name the file, or the path in the tree. The first name given stays.
  Error in_file(std::string_view file) const;
  Error at_path(std::string_view path) const;

 private:
  void compose();

  ErrorKind kind_;
  int system_code_;
  std::string file_, path_, cause_, message_;
};

// `text` with control characters and bytes that are not UTF-8 written as \xNN or \uNNNN.
std::string printable(std::string_view text);

}  // namespace CKPT_PUBLIC ckpt
