// Trains a little, and saves with LibTorch's own torch::save into the directory given.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/serialize.h>

namespace {

struct Network : torch::nn::Module {
  torch::nn::Linear unused = register_module("unused", torch::nn::Linear(1, 1));
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(3, 4));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
};

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const std::string directory = std::string(arguments[1]) + '/';
  const auto network = std::make_shared<Network>();
  torch::save(network, directory + "initial.pt");

  using torch::optim::AdamWOptions;
  torch::optim::AdamW optimizer(network->unused->parameters(), AdamWOptions(0.1));
  optimizer.add_param_group({network->fc->parameters()});
  optimizer.add_param_group({network->norm->parameters(), std::make_unique<AdamWOptions>(0.01)});
  const torch::Tensor batch = torch::randn({8, 3});
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    const torch::Tensor hidden = network->fc(batch);
    (hidden * network->norm(hidden)).sin().sum().backward();
    optimizer.step();
  }
  torch::save(network, directory + "model.pt");
  torch::save(optimizer, directory + "optimizer.pt");
  torch::save(std::vector{batch, torch::ones({2}, torch::kUInt16)}, directory + "tensors.pt");

  torch::serialize::OutputArchive all, model, state;
  network->save(model);
  optimizer.save(state);
  all.write("model", model);
  all.write("optimizer", state);
  all.write("step", c10::IValue(2));
  all.save_to(directory + "all.pt");
}
