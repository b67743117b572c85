// What the C++ examples take for granted.
#pragma once

#include <ckpt/ckpt.h>
#include <ckpt/libtorch.h>
#include <ckpt/manager.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

// The twin of scene.py's Model.
inline const auto model = [] {
  const auto outer = std::make_shared<torch::nn::Module>();
  outer->register_module("model", std::make_shared<torch::nn::Module>())
      ->register_module("fc", torch::nn::Linear(1024, 256));
  return outer;
}();
inline torch::optim::SGD optimizer(model->parameters(), 0.1);
inline std::int64_t epoch = 0;
inline constexpr std::int64_t last = 3000;

inline constexpr std::uint64_t rows = 2, columns = 8;
inline constexpr std::array<std::byte, columns * sizeof(float)> kRow{};
inline const std::vector<ckpt::Bytes> blocks(rows, kRow);

inline void use(const std::string& path, const ckpt::Tensor&) { std::cout << path << '\n'; }
inline void train_one_step() {}
inline double validate() { return 1; }
