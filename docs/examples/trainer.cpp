// A trainer that can be killed at any moment. Started again, it ends with the same bits.
//
//   trainer DIRECTORY STEPS
#include <ckpt/libtorch.h>
#include <ckpt/manager.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <cmath>
#include <iostream>

namespace {

constexpr std::int64_t kSamples = 512, kFeatures = 32, kHidden = 256, kBatch = 32;
constexpr std::int64_t kSaveEvery = 5;

// Warms up, then decays. Any object becomes a part by these two methods.
class Schedule final : public ckpt::Stateful {
 public:
  void step(torch::optim::Optimizer& optimizer) {
    const auto step = static_cast<double>(++steps_);
    const double rate = 1e-2 * std::min(step / 20, std::sqrt(20 / step));
    for (auto& group : optimizer.param_groups()) group.options().set_lr(rate);
  }

  ckpt::Node state_dict() override { return ckpt::Map{{"steps", steps_}}; }
  void load_state_dict(const ckpt::Node& state) override { steps_ = state["steps"].as_integer(); }

 private:
  std::int64_t steps_ = 0;
};

// Shuffles anew for each epoch, and resumes in the middle of one.
class Batches final : public ckpt::Stateful {
 public:
  torch::Tensor next() {
    if (position_ == kSamples) {
      order_ = torch::randperm(kSamples);
      position_ = 0;
    }
    position_ += kBatch;
    return order_.slice(0, position_ - kBatch, position_);
  }

  ckpt::Node state_dict() override {
    return ckpt::Map{{"order", ckpt::libtorch::to_node(order_)}, {"position", position_}};
  }
  // `order_` was filled in place.
  void load_state_dict(const ckpt::Node& state) override {
    position_ = state["position"].as_integer();
  }

 private:
  torch::Tensor order_ = torch::arange(kSamples);
  std::int64_t position_ = kSamples;
};

void train(const char* directory, std::int64_t last_step) {
  torch::manual_seed(0);
  const torch::Tensor inputs = torch::randn({2, kSamples, kFeatures});
  const torch::Tensor targets = inputs.slice(2, 0, 4).sin().sum(2, /*keepdim=*/true);

  torch::nn::Sequential model(torch::nn::Linear(kFeatures, kHidden), torch::nn::ReLU(),
                              torch::nn::Dropout(0.1), torch::nn::Linear(kHidden, 1));
  torch::optim::AdamW optimizer(model->parameters());
  const auto schedule = std::make_shared<Schedule>();
  const auto batches = std::make_shared<Batches>();
  const auto ema = std::make_shared<ckpt::libtorch::Ema>(*model, 0.9);

  using ckpt::libtorch::stateful;
  ckpt::Manager run(directory,
                    {{"model", stateful(*model)},
                     {"optimizer", stateful(optimizer)},
                     {"schedule", schedule},
                     {"ema", ema},
                     {.name = "data", .state = batches, .local = true},
                     ckpt::libtorch::rng()},
                    {.keep = 2, .metric = "val_loss", .mode = ckpt::Mode::min});

  const std::optional<ckpt::Resumed> resumed = run.resume();
  for (std::int64_t step = resumed ? *resumed->step + 1 : 1; step <= last_step; ++step) {
    const torch::Tensor batch = batches->next();
    model->train();
    optimizer.zero_grad();
    const torch::Tensor outputs = model->forward(inputs[0].index_select(0, batch));
    torch::mse_loss(outputs, targets[0].index_select(0, batch)).backward();
    schedule->step(optimizer);
    optimizer.step();
    ema->update();
    if (step % kSaveEvery != 0 && step != last_step) continue;

    model->eval();
    ema->swap_in();
    const auto loss = torch::mse_loss(model->forward(inputs[1]), targets[1]).item<double>();
    ema->swap_out();
    run.save_async(step, {{"val_loss", loss}});
    std::cout << "step " << step << ": validation loss " << loss << '\n' << std::flush;
  }
  run.close();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: trainer DIRECTORY STEPS\n";
    return 2;
  }
  try {
    train(argv[1], std::stoll(argv[2]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
