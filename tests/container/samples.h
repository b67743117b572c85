// Trees and streams for the container's tests.
#pragma once

#include <bit>

#include "core/bytes.h"
#include "io/input.h"
#include "support/support.h"

namespace ckpt::test {

class StringOutput final : public OutputStream {
 public:
  explicit StringOutput(std::string& bytes) : bytes_(bytes) {}

  std::string name() const override { return "memory"; }
  void write(Bytes bytes) override { bytes_ += text_of(bytes); }
  void commit() override {}

 private:
  std::string& bytes_;
};

inline std::string saved(const Node& root, const SaveOptions& options = {}) {
  std::string bytes;
  StringOutput output(bytes);
  save({root}, output, options);
  return bytes;
}

inline std::unique_ptr<InputStream> pipe_of(const std::string& bytes) {
  return io::stream_of(own(bytes), "pipe");
}

// Each value moved by about `share` of a typical one.
inline std::vector<float> nudged(std::vector<float> values, float share, unsigned seed) {
  const std::vector<float> noise = random_floats(values.size(), seed);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += share * noise[i];
  return values;
}

inline Node bfloat16_tensor(const std::vector<float>& values) {
  std::string bytes;
  for (const float value : values) {
    append_value<std::uint16_t>(bytes, (std::bit_cast<std::uint32_t>(value) + 0x8000) >> 16);
  }
  return Tensor{DType::bfloat16, {values.size()}, own(bytes)};
}

// Every kind of node, in a few kilobytes.
inline Node small_tree() {
  const Node tied = float_tensor(random_floats(300, 1), Shape{20, 15});
  Map weights{{"embed.weight", tied}, {"head.weight", Tensor(tied.tensor())}};
  weights.type = Object{.form = Object::Form::call,
                        .module = "collections",
                        .name = "OrderedDict",
                        .arguments = Node::tuple(),
                        .state = Map{{"_metadata", Map{{"", 1}}}}};
  const Node shared = Node::list({1, 2.5, "three", Node::bytes(std::string(300, '\0')), Node()});
  return Map{{"model", weights},
             {0, Node::tuple({shared, shared, Node::set({true})})},
             {"0", Node::big_integer(std::string(17, '\x81'))},
             {Node::tuple({1, 2}), std::numeric_limits<std::uint64_t>::max()},
             {"scalar", float_tensor({4}, Shape{})},
             {"empty", float_tensor({}, Shape{0, 3})},
             {"meta", Tensor{DType::int8, {5}, nullptr, Map{{"parameter", true}}}}};
}

}  // namespace ckpt::test
