// Modules, tensors, generators and StepLR as parts.
#include <ckpt/libtorch.h>
#include <ckpt/walk.h>
#include <torch/nn/module.h>
#include <torch/optim/schedulers/step_lr.h>

#include <functional>
#include <mutex>

namespace ckpt::libtorch {
namespace {

void add_tensors(const torch::nn::Module& module, const std::string& prefix, TensorDict& all) {
  for (const TensorDict& own : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& item : own) {
      if (item.value().defined()) all.insert(prefix + item.key(), item.value());
    }
  }
  for (const auto& child : module.named_children()) {
    add_tensors(*child.value(), prefix + child.key() + '.', all);
  }
}

// Tensors that need nothing more than to be filled in place.
class InPlace final : public Stateful {
 public:
  InPlace(Form form, std::function<Node()> state) : form_(form), state_(std::move(state)) {}

  Form form() const override { return form_; }
  Node state_dict() override { return state_(); }

  void check(const Node& state) override {
    for (const auto& [path, node] : tensors(state)) {
      if (!to_tensor(node).is_meta()) continue;
      throw Error(ErrorKind::mismatch, path + " is on the meta device and has no memory to fill");
    }
  }

  // Lets autograd refuse a graph that was recorded with the old values.
  void load_state_dict(const Node& state) override {
    for (const NamedTensor& named : tensors(state)) {
      const at::Tensor tensor = to_tensor(named.node);
      if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    }
  }

 private:
  Form form_;
  std::function<Node()> state_;
};

// Not live, so that check() gets the stored bytes.
Node state_of(at::Generator& generator) {
  const std::scoped_lock lock(generator.mutex());
  Tensor state = to_node(generator.get_state()).tensor();
  state.source = own(state.source->read_all());
  return state;
}

void set_state(at::Generator generator, const Node& state) {
  const at::Tensor bytes = to_tensor(state);
  const std::scoped_lock lock(generator.mutex());
  try {
    generator.set_state(bytes);
  } catch (const c10::Error& error) {
    throw Error(ErrorKind::mismatch,
                std::string("is no generator's state: ") + error.what_without_backtrace());
  }
}

class OneGenerator final : public Stateful {
 public:
  explicit OneGenerator(at::Generator generator) : generator_(std::move(generator)) {}

  Node state_dict() override { return state_of(generator_); }
  void check(const Node& state) override { set_state(generator_.clone(), state); }
  void load_state_dict(const Node& state) override { set_state(generator_, state); }

 private:
  at::Generator generator_;
};

class DefaultGenerators final : public Stateful {
 public:
  Node state_dict() override {
    Map state;
    for (at::Generator& generator : all()) state.set(generator.device().str(), state_of(generator));
    return state;
  }

  void check(const Node& state) override {
    for_each_stored(state, [](const at::Generator& generator, const Node& stored) {
      set_state(generator.clone(), stored);
    });
  }

  void load_state_dict(const Node& state) override { for_each_stored(state, set_state); }

 private:
  static std::vector<at::Generator> all() {
    std::vector<at::Generator> generators{at::globalContext().defaultGenerator(at::kCPU)};
    const auto gpus = static_cast<c10::DeviceIndex>(at::getNumGPUs());
    for (c10::DeviceIndex gpu = 0; gpu < gpus; ++gpu) {
      generators.push_back(at::globalContext().defaultGenerator({at::kCUDA, gpu}));
    }
    return generators;
  }

  // The machine that saved may have had other GPUs.
  static void for_each_stored(const Node& state,
                              const std::function<void(at::Generator, const Node&)>& visit) {
    for (const at::Generator& generator : all()) {
      const std::string device = generator.device().str();
      if (generator.device().is_cpu() || state.find(device)) visit(generator, state[device]);
    }
  }
};

// The count is all that changes; the rate itself is among the optimizer's options.
class StepCount final : public Stateful {
 public:
  explicit StepCount(torch::optim::StepLR& scheduler) : count_(scheduler.*Access::kCount) {}

  Node state_dict() override { return Map{{"step_count", count_}}; }
  void check(const Node& state) override { state["step_count"].as_unsigned(); }
  void load_state_dict(const Node& state) override { count_ = state["step_count"].as_unsigned(); }

 private:
  // LibTorch shows it only to derived classes.
  struct Access : torch::optim::LRScheduler {
    static constexpr auto kCount = &Access::step_count_;
  };

  unsigned& count_;
};

}  // namespace

TensorDict state_dict(const torch::nn::Module& module) {
  TensorDict all;
  add_tensors(module, "", all);
  return all;
}

std::shared_ptr<Stateful> stateful(torch::nn::Module& module) {
  return std::make_shared<InPlace>(Stateful::Form::weights,
                                   [&module] { return to_node(state_dict(module)); });
}

std::shared_ptr<Stateful> stateful(at::Tensor& tensor) {
  return std::make_shared<InPlace>(Stateful::Form::tensors, [&tensor] { return to_node(tensor); });
}

std::shared_ptr<Stateful> stateful(TensorDict& tensors) {
  return std::make_shared<InPlace>(Stateful::Form::tensors,
                                   [&tensors] { return to_node(tensors); });
}

std::shared_ptr<Stateful> stateful(at::Generator generator) {
  return std::make_shared<OneGenerator>(std::move(generator));
}

std::shared_ptr<Stateful> stateful(torch::optim::StepLR& scheduler) {
  return std::make_shared<StepCount>(scheduler);
}

Part rng(std::string name) {
  return {.name = std::move(name), .state = std::make_shared<DefaultGenerators>(), .local = true};
}

}  // namespace ckpt::libtorch
