// LibTorch's objects as parts of a checkpoint. Link ckpt_torch.
//
//   using ckpt::libtorch::stateful;
//   ckpt::Manager run("run", {{"model", stateful(*model)},
//                             {"optimizer", stateful(optimizer)},
//                             ckpt::libtorch::rng()});
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ckpt/restore.h>
#include <torch/ordered_dict.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
class StepLR;
}  // namespace torch::optim

namespace CKPT_PUBLIC ckpt {
namespace libtorch {

using TensorDict = torch::OrderedDict<std::string, at::Tensor>;

// Live tensors, on any device and with any strides; nothing is copied. In a dict, aliases are tied.
Node to_node(const at::Tensor& tensor);
Node to_node(const TensorDict& tensors);
// The tensor that to_node() was given, and for any other node a new one on the CPU.
at::Tensor to_tensor(const Node& tensor);
// For a map of names to tensors. Ties stay.
TensorDict to_dict(const Node& tensors);

// Parameters and buffers, as Python's state_dict() names and orders them.
TensorDict state_dict(const torch::nn::Module& module);

// What is passed by reference must outlive the result.
std::shared_ptr<Stateful> stateful(torch::nn::Module& module);
// Any optimizer of torch::optim, with the options of its groups.
std::shared_ptr<Stateful> stateful(torch::optim::Optimizer& optimizer);
std::shared_ptr<Stateful> stateful(torch::optim::StepLR& scheduler);
std::shared_ptr<Stateful> stateful(at::Tensor& tensor);
std::shared_ptr<Stateful> stateful(TensorDict& tensors);
std::shared_ptr<Stateful> stateful(at::Generator generator);

// The default generators of the CPU and of each CUDA device, as a part that is local to its rank.
Part rng(std::string name = "rng");

// An exponential moving average of a model's parameters and buffers. It has no set-up that could
// reset it: the first update() starts it, unless it was restored, and it follows the model to
// another device. Half-precision weights are averaged in float32.
class Ema final : public Stateful {
 public:
  Ema(torch::nn::Module& model, double decay);

  // Call it after each step of the optimizer.
  void update();
  const TensorDict& weights() const { return average_; }

  // Puts the average into the model, for evaluation, until swap_out(). Saves and restores meanwhile
  // still treat the raw weights as the model's. Throws if there is no average yet.
  void swap_in();
  void swap_out();

  Form form() const override { return Form::tensors; }
  Node state_dict() override;
  void check(const Node& state) override;
  void load_state_dict(const Node& state) override;
  std::vector<StandIn> stand_ins() override;

 private:
  void follow_model();
  bool is_finite(const std::string& key, const at::Tensor& weight);

  torch::nn::Module& model_;
  double decay_;
  std::int64_t updates_ = 0;
  TensorDict average_;
  TensorDict raw_;  // Empty unless the average is swapped in.
  std::map<std::string, bool> started_finite_;
};

}  // namespace libtorch
}  // namespace CKPT_PUBLIC ckpt
