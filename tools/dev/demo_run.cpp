// Writes a run directory of made-up weights, for the demo on machines without PyTorch.
#include <ckpt/ckpt.h>

#include <random>

namespace {

constexpr std::uint64_t kWidth = 256;

ckpt::Node random_matrix(std::mt19937& random) {
  const auto values = std::make_shared<std::vector<float>>(kWidth * kWidth);
  std::normal_distribution<float> normal(0, 0.02F);
  for (float& value : *values) value = normal(random);
  return ckpt::Tensor{ckpt::DType::float32,
                      {kWidth, kWidth},
                      ckpt::borrow(std::as_bytes(std::span(*values)), values)};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path directory = argv[1];
  std::filesystem::create_directory(directory);
  std::mt19937 random;
  for (int epoch = 1; epoch <= 4; ++epoch) {
    ckpt::Map model;
    for (int layer = 0; layer < 8; ++layer) {
      model.set("layers." + std::to_string(layer) + ".weight", random_matrix(random));
    }
    ckpt::save({ckpt::Map{{"model", model}, {"epoch", epoch}}},
               directory / ("epoch-" + std::to_string(epoch) + ".pt"));
  }
}
