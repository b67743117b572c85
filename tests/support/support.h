#pragma once

#include <ckpt/ckpt.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ckpt::test {

// A new directory that is removed with all in it.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  // Sorted, hidden ones included.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

std::string read_bytes(const std::filesystem::path& path);
// In place, with no care for durability.
void write_bytes(const std::filesystem::path& path, std::string_view bytes);

std::string random_bytes(std::size_t size, unsigned seed);
// Normally distributed, like weights.
std::vector<float> random_floats(std::size_t count, unsigned seed);
// One-dimensional unless a shape is given.
Node float_tensor(const std::vector<float>& values, std::optional<Shape> shape = {});
std::vector<float> floats_of(const Node& tensor);

// Compares kinds, order, values, tensor bytes and ties.
::testing::AssertionResult same_tree(const Node& left, const Node& right);

// Whether `action` throws an Error of this kind whose message contains `words`.
::testing::AssertionResult fails_with(ErrorKind kind, std::string_view words,
                                      const std::function<void()>& action);

}  // namespace ckpt::test
