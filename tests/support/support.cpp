#include "support/support.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <random>

#include "container/node_table.h"
#include "core/bytes.h"
#include "io/directory.h"
#include "io/input.h"

namespace ckpt::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// One line for each path, with everything about its node but the bytes of a tensor.
std::vector<std::string> outline(const Node& root) {
  std::vector<std::string> lines;
  std::map<const Source*, std::string> first_paths;
  walk(root, [&](const std::string& path, const Node& node) {
    std::string line = path + ": " + std::string(name(node.kind())) + " ";
    if (node.is_scalar()) line += container::encode_tree(node);
    if (node.is(Kind::object)) {
      const Object& object = node.object();
      line += object.module + "." + object.name + std::to_string(static_cast<int>(object.form));
    }
    if (node.is(Kind::map)) {
      for (const auto& entry : node.map()) line += name(entry.key.kind());
    }
    if (node.is(Kind::tensor)) {
      const SourcePtr& source = node.tensor().source;
      line += repr(node);
      if (source && source->size() > 0) {
        line += " stored with " + first_paths.try_emplace(source.get(), path).first->second;
      }
    }
    lines.push_back(line);
    return true;
  });
  return lines;
}

}  // namespace

ScratchDirectory::ScratchDirectory() {
  std::string pattern = std::filesystem::temp_directory_path() / "ckpt-test-XXXXXX";
  if (!::mkdtemp(pattern.data())) throw std::runtime_error("cannot make a scratch directory");
  path_ = pattern;
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> ScratchDirectory::names() const { return io::list_directory(path_); }

std::string read_bytes(const std::filesystem::path& path) { return io::read_file(path, 1U << 31); }

void write_bytes(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string random_bytes(std::size_t size, unsigned seed) {
  std::mt19937_64 random(seed);
  std::string bytes;
  while (bytes.size() < size) append_value(bytes, random());
  bytes.resize(size);
  return bytes;
}

std::vector<float> random_floats(std::size_t count, unsigned seed) {
  std::minstd_rand random(seed + 1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Node float_tensor(const std::vector<float>& values, std::optional<Shape> shape) {
  return Tensor{DType::float32, std::move(shape).value_or(Shape{values.size()}),
                own(std::string(text_of(std::as_bytes(std::span(values)))))};
}

std::vector<float> floats_of(const Node& tensor) {
  std::vector<float> values(tensor.tensor().element_count());
  tensor.tensor().source->read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

AssertionResult same_tree(const Node& left, const Node& right) {
  const std::vector<std::string> left_lines = outline(left);
  const std::vector<std::string> right_lines = outline(right);
  const auto [in_left, in_right] = std::ranges::mismatch(left_lines, right_lines);
  if (in_left != left_lines.end() || in_right != right_lines.end()) {
    return AssertionFailure() << printable(in_left == left_lines.end() ? "nothing" : *in_left)
                              << " against "
                              << printable(in_right == right_lines.end() ? "nothing" : *in_right);
  }
  const std::vector<NamedTensor> right_tensors = tensors(right);
  auto other = right_tensors.begin();
  for (const NamedTensor& one : tensors(left)) {
    const SourcePtr& ours = one.tensor().source;
    const SourcePtr& theirs = (other++)->tensor().source;
    if (!ours != !theirs || (ours && ours->read_all() != theirs->read_all())) {
      return AssertionFailure() << one.path << ": the bytes differ";
    }
  }
  return AssertionSuccess();
}

AssertionResult fails_with(ErrorKind kind, std::string_view words,
                           const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const bool has_words = std::string_view(error.what()).find(words) != std::string_view::npos;
    if (error.kind() == kind && has_words) return AssertionSuccess();
    return AssertionFailure() << "kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return AssertionFailure() << "nothing was thrown";
}

}  // namespace ckpt::test
