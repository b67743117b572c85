#include <ckpt/libtorch.h>
#include <ckpt/manager.h>
#include <malloc.h>
#include <torch/nn/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>

#include <cstdlib>

#include "support/support.h"

namespace ckpt::test {
namespace {

namespace optim = torch::optim;
using libtorch::stateful;
using libtorch::TensorDict;
using Parameters = std::vector<at::Tensor>;
constexpr ErrorKind kMismatch = ErrorKind::mismatch;

// test_libtorch.py has the same network.
struct Net : torch::nn::Module {
  explicit Net(at::Device device = at::kCPU) {
    const auto layer = register_module("layer", std::make_shared<Module>());
    weight = layer->register_parameter("weight", torch::randn({4, 4}, device));
    bias = layer->register_parameter("bias", torch::randn({4}, device));
    count = layer->register_buffer("count", torch::zeros({}, at::kLong));
  }

  at::Tensor loss() const {
    const at::Tensor inputs = torch::arange(32, at::kFloat).sin().view({8, 4});
    return ((inputs.mm(weight) + bias).tanh() - inputs.flip(1) / 2).square().mean();
  }

  void train_with(optim::Optimizer& optimizer, int steps) const {
    for (int step = 0; step < steps; ++step) {
      count.add_(1);
      optimizer.step([&] {
        optimizer.zero_grad();
        at::Tensor value = loss();
        value.backward();
        return value;
      });
    }
  }

  at::Tensor weight, bias, count;
};

// With `tuned` false, all options are the defaults, so that a restore has to bring them.
std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& kind, const Parameters& all,
                                                 bool tuned) {
  const auto make = [&]<class Type>(std::type_identity<Type>, const auto& plain,
                                    const auto& options) {
    return std::make_unique<Type>(all, tuned ? options : plain);
  };
  if (kind == "SGD") {
    return make(std::type_identity<optim::SGD>(), optim::SGDOptions(1),
                optim::SGDOptions(0.1).momentum(0.9).nesterov(true));
  }
  if (kind == "Adam") {
    return make(std::type_identity<optim::Adam>(), optim::AdamOptions(),
                optim::AdamOptions(0.1).amsgrad(true).weight_decay(0.1));
  }
  if (kind == "AdamW") {
    return make(std::type_identity<optim::AdamW>(), optim::AdamWOptions(),
                optim::AdamWOptions(0.1).betas({0.8, 0.9}));
  }
  if (kind == "Adagrad") {
    return make(std::type_identity<optim::Adagrad>(), optim::AdagradOptions(),
                optim::AdagradOptions(0.1).lr_decay(0.1));
  }
  if (kind == "RMSprop") {
    return make(std::type_identity<optim::RMSprop>(), optim::RMSpropOptions(),
                optim::RMSpropOptions(0.02).momentum(0.5).centered(true));
  }
  return make(std::type_identity<optim::LBFGS>(), optim::LBFGSOptions(),
              optim::LBFGSOptions(0.3).max_iter(2).history_size(3));
}

struct Trainer {
  explicit Trainer(const std::string& kind, bool tuned = false, at::Device device = at::kCPU)
      : net(device), optimizer(make_optimizer(kind, net.parameters(), tuned)) {}

  std::vector<Part> parts() {
    return {{"model", stateful(net)}, {"optimizer", stateful(*optimizer)}};
  }
  void train(int steps) const { net.train_with(*optimizer, steps); }

  Net net;
  std::unique_ptr<optim::Optimizer> optimizer;
};

class Adapter : public ::testing::Test {
 protected:
  Checkpoint stored(const Node& tree) const {
    save({tree}, scratch / "a.ckz");
    return open(scratch / "a.ckz");
  }

  ScratchDirectory scratch;
};

class EachOptimizer : public Adapter, public ::testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Torch, EachOptimizer,
                         ::testing::Values("SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "LBFGS"));

TEST_P(EachOptimizer, ResumesBitForBitWhetherOrNotItHasStepped) {
  for (const int steps_before : {0, 3}) {
    Trainer straight(GetParam(), true);
    straight.train(steps_before);
    const Checkpoint checkpoint = stored(state_of(straight.parts()));
    straight.train(2);
    for (const int steps : {0, 1}) {
      Trainer resumed(GetParam(), steps > 0);
      resumed.train(steps);
      load_into(resumed.parts(), checkpoint);
      resumed.train(2);
      EXPECT_TRUE(resumed.net.weight.equal(straight.net.weight)) << steps_before << steps;
      EXPECT_TRUE(resumed.net.count.equal(straight.net.count));
    }
  }
}

TEST_P(EachOptimizer, GoesOnFromLibTorchsOwnFiles) {
  if (GetParam() == std::string("LBFGS")) GTEST_SKIP() << "LibTorch cannot save its own LBFGS";
  Trainer straight(GetParam(), true), resumed(GetParam());
  straight.train(3);
  torch::serialize::OutputArchive weights, moments;
  straight.net.save(weights);
  straight.optimizer->save(moments);
  weights.save_to((scratch / "model.pt").string());
  moments.save_to((scratch / "optimizer.pt").string());
  load_into(stateful(resumed.net), scratch / "model.pt");
  load_into(stateful(*resumed.optimizer), scratch / "optimizer.pt");
  straight.train(2);
  resumed.train(2);
  EXPECT_TRUE(resumed.net.weight.equal(straight.net.weight));
}

// test_libtorch.py writes the first file and goes on from the second.
TEST_P(EachOptimizer, GoesOnFromPython) {
  const char* directory = std::getenv("CKPT_EXCHANGE");
  if (!directory) GTEST_SKIP() << "run it through test_libtorch.py";
  const std::string stem = std::string(directory) + "/" + GetParam();
  Trainer trainer(GetParam());
  load_into(trainer.parts(), open(stem + "-python.pt"));
  EXPECT_EQ(trainer.net.count.item<int>(), 2);
  trainer.train(2);
  save({state_of(trainer.parts())}, stem + "-cpp.pt");
}

TEST_F(Adapter, AnotherKindOfOptimizerIsRefusedBeforeAnyChange) {
  for (const auto& [saver, loader] :
       {std::pair{"SGD", "Adam"}, {"Adam", "AdamW"}, {"RMSprop", "SGD"}}) {
    Trainer source(saver, true);
    source.train(1);
    Trainer target(loader);
    EXPECT_TRUE(fails_with(kMismatch, "was saved by",
                           [&] { load_into(target.parts(), stored(state_of(source.parts()))); }));
    EXPECT_EQ(target.net.count.item<int>(), 0);
  }
}

const optim::AdamWParamState& state_for(optim::Optimizer& optimizer, const at::Tensor& parameter) {
  return static_cast<optim::AdamWParamState&>(
      *optimizer.state().at(parameter.unsafeGetTensorImpl()));
}

TEST_F(Adapter, StateAndOptionsFollowNamesAcrossGroups) {
  const auto group = [](const at::Tensor& parameter, double rate) {
    return optim::OptimizerParamGroup({parameter}, std::make_unique<optim::AdamWOptions>(rate));
  };
  Net source, target;
  optim::AdamW before({group(source.weight, 0.1), group(source.bias, 0.2)});
  source.train_with(before, 1);
  optim::AdamW after({group(target.bias, 1), group(target.weight, 1)});
  load_into({{"model", stateful(target)}, {"optimizer", stateful(after)}},
            stored(state_of({{"model", stateful(source)}, {"optimizer", stateful(before)}})));
  EXPECT_TRUE(
      state_for(after, target.bias).exp_avg().equal(state_for(before, source.bias).exp_avg()));
  EXPECT_EQ(after.param_groups()[0].options().get_lr(), 0.2);
}

// The meta device is the only other one that a CPU build has.
TEST_F(Adapter, StateLandsOnItsParametersDeviceInAnOptimizerThatNeverStepped) {
  Trainer source("AdamW");
  source.train(1);
  const Checkpoint checkpoint = stored(state_of(source.parts()));
  const Parameters parameters{torch::randn({4, 4}, at::kMeta), torch::randn({4})};
  optim::AdamW optimizer(parameters);
  load_into({{"optimizer", stateful(optimizer)}}, checkpoint);
  EXPECT_TRUE(state_for(optimizer, parameters[0]).exp_avg_sq().is_meta());
  EXPECT_TRUE(state_for(optimizer, parameters[1]).exp_avg_sq().is_cpu());

  Trainer hollow("AdamW", false, at::kMeta);
  EXPECT_TRUE(fails_with(kMismatch, "meta device", [&] { load_into(hollow.parts(), checkpoint); }));
}

TEST_F(Adapter, StateKeepsItsDtype) {
  Trainer source("AdamW"), target("AdamW");
  source.train(1);
  target.net.to(at::kBFloat16);
  target.net.count.set_data(source.net.count.clone());
  load_into(target.parts(), stored(state_of(source.parts())), {.cast = true});
  EXPECT_TRUE(target.net.weight.equal(source.net.weight.to(at::kBFloat16)));
  EXPECT_EQ(state_for(*target.optimizer, target.net.weight).exp_avg().scalar_type(), at::kFloat);
}

TEST_F(Adapter, AHundredRestoresStayInPlaceAndGrowNothing) {
  Trainer trainer("AdamW");
  trainer.train(1);
  const Checkpoint checkpoint = stored(state_of(trainer.parts()));
  const auto addresses = [&] {
    return std::pair(trainer.net.weight.data_ptr(),
                     state_for(*trainer.optimizer, trainer.net.weight).exp_avg().data_ptr());
  };
  const auto before = addresses();
  for (int round = 0; round < 10; ++round) load_into(trainer.parts(), checkpoint);
  const std::size_t memory = ::mallinfo2().uordblks;
  for (int round = 0; round < 100; ++round) load_into(trainer.parts(), checkpoint);
  EXPECT_LT(::mallinfo2().uordblks, memory + 10'000);
  EXPECT_EQ(addresses(), before);
  EXPECT_EQ(trainer.optimizer->state().size(), 2);
}

TEST_F(Adapter, TiedWeightsAreStoredOnceAndStayTied) {
  const auto tie = [](torch::nn::Module& module) {
    return module.register_parameter("head",
                                     module.register_parameter("embed", torch::randn({8, 8})));
  };
  torch::nn::Module source, target;
  const at::Tensor wanted = tie(source), tied = tie(target);
  const Checkpoint checkpoint = stored(stateful(source)->state_dict());
  EXPECT_EQ(checkpoint.root["embed"].tensor().source, checkpoint.root["head"].tensor().source);
  load_into({{"", stateful(target)}}, checkpoint);
  EXPECT_TRUE(tied.equal(wanted));
  const TensorDict copy = libtorch::to_dict(checkpoint.root);
  EXPECT_TRUE(copy["head"].is_same(copy["embed"]) && copy["head"].equal(wanted));
}

// A conjugated or negated view is copied by ATen, block by block, as a tensor on a GPU is.
TEST_F(Adapter, ViewsOfEveryKindAreSavedAndFilledInPlace) {
  const auto views = [] {
    const at::Tensor flat = torch::randn({200'000});
    return TensorDict{
        {"transposed", torch::randn({700, 300}).t()},
        {"channels_last", torch::randn({8, 16, 31, 33}).contiguous(at::MemoryFormat::ChannelsLast)},
        {"sliced", torch::randn({50, 60}, at::kBFloat16).slice(1, 3, 50, 2)},
        {"conjugated",
         torch::randn({501, 3, 301}, at::kComplexFloat).slice(0, 1).permute({2, 0, 1}).conj()},
        {"negated", at::_neg_view(torch::randn({400'000}))},
        {"flat", flat},
        {"overlapping", flat.slice(0, 1000, 150'000)},
        {"scalar", torch::randn({})},
        {"empty", torch::randn({0, 3})},
        {"mask", torch::randn({9}) > 0}};
  };
  TensorDict source = views(), target = views();
  const Checkpoint checkpoint = stored(libtorch::to_node(source));
  load_into({{"", stateful(target)}}, checkpoint);
  for (const auto& item : source) {
    EXPECT_TRUE(libtorch::to_tensor(checkpoint.root[item.key()]).equal(item.value())) << item.key();
    EXPECT_TRUE(target[item.key()].equal(item.value())) << item.key();
  }
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "dense",
                         [] { libtorch::to_node(torch::eye(2).to_sparse()); }));
}

TEST_F(Adapter, GeneratorsGoOnAndDamagedStateIsAnError) {
  const at::Generator own = at::globalContext().defaultGenerator(at::kCPU).clone();
  const std::vector<Part> parts{libtorch::rng(), {"own", stateful(own)}};
  const auto draw = [&] { return torch::randn({5}) + torch::rand({5}, own); };
  Checkpoint checkpoint = stored(state_of(parts));
  const at::Tensor wanted = draw();
  load_into(parts, checkpoint);
  EXPECT_TRUE(draw().equal(wanted));

  checkpoint.root.map().set("own", libtorch::to_node(torch::zeros_like(own.get_state())));
  EXPECT_TRUE(
      fails_with(kMismatch, "own: is no generator's state", [&] { load_into(parts, checkpoint); }));
  EXPECT_FALSE(draw().equal(wanted));
}

TEST_F(Adapter, StepLrGoesOn) {
  Trainer source("SGD"), target("SGD");
  optim::StepLR before(*source.optimizer, 3), after(*target.optimizer, 3);
  for (int step = 0; step < 3; ++step) before.step();
  load_into({{"lr", stateful(after)}}, stored(state_of({{"lr", stateful(before)}})));
  after.step();
  EXPECT_DOUBLE_EQ(target.optimizer->param_groups()[0].options().get_lr(), 0.1);
}

struct Averaged : Trainer {
  explicit Averaged(int steps) : Trainer("AdamW", true) {
    for (int step = 0; step < steps; ++step) {
      train(1);
      ema->update();
    }
  }

  Manager manager(const std::filesystem::path& directory) {
    std::vector<Part> all = parts();
    all.push_back({"ema", ema});
    return {directory, all};
  }
  const at::Tensor& average() const { return ema->weights()["layer.weight"]; }

  std::shared_ptr<libtorch::Ema> ema = std::make_shared<libtorch::Ema>(net, 0.75);
};

TEST_F(Adapter, EmaAverages) {
  Averaged run(1);
  const at::Tensor first = run.net.weight.clone();
  run.train(1);
  run.ema->update();
  EXPECT_TRUE(run.average().allclose(0.75 * first + 0.25 * run.net.weight));
  EXPECT_EQ(run.ema->weights()["layer.count"].item<int>(), 2);
}

TEST_F(Adapter, EmaKeepsAMasksInfinities) {
  torch::nn::Module model;
  const at::Tensor mask = model.register_buffer("mask", torch::tensor({1.0F, -INFINITY}));
  libtorch::Ema ema(model, 0.5);
  ema.update();
  mask[0] = 2;
  ema.update();
  EXPECT_TRUE(ema.weights()["mask"].equal(torch::tensor({1.5F, -INFINITY})));
  mask[1] = 3;
  ema.update();
  EXPECT_TRUE(ema.weights()["mask"].equal(torch::tensor({1.75F, 3.0F})));
}

TEST_F(Adapter, EmaKeepsATrainedWeightsInfinities) {
  torch::nn::Module model;
  const at::Tensor scores = model.register_parameter("scores", torch::tensor({1.0F, -INFINITY}));
  libtorch::Ema ema(model, 0.75);
  ema.update();
  ema.update();
  EXPECT_TRUE(ema.weights()["scores"].equal(scores));
}

TEST_F(Adapter, SavingAndRestoringWhileEmaIsSwappedInKeepsBothSetsApart) {
  Averaged source(3), target(1);
  const at::Tensor raw = source.net.weight.clone();
  source.ema->swap_in();
  ASSERT_FALSE(source.net.weight.equal(raw));
  const Node root = open(source.manager(scratch.path()).save(3).path).root;
  EXPECT_TRUE(libtorch::to_tensor(root["model"]["layer.weight"]).equal(raw));
  EXPECT_TRUE(libtorch::to_tensor(root["ema"]["weights"]["layer.weight"]).equal(source.average()));

  target.ema->swap_in();
  target.manager(scratch.path()).resume();
  EXPECT_TRUE(target.net.weight.equal(source.average()));
  target.ema->swap_out();
  EXPECT_TRUE(target.net.weight.equal(raw));
}

TEST_F(Adapter, EmaIsRestoredForEvaluationAloneAndOutlastsLaterSetUp) {
  Averaged source(3), evaluator(0);
  const auto path = source.manager(scratch.path()).save(3).path;
  EXPECT_TRUE(
      fails_with(kMismatch, "neither trained nor restored", [&] { evaluator.ema->swap_in(); }));
  Manager(scratch.path(), {{"ema", evaluator.ema}}).resume();
  evaluator.net.weight.set_data(torch::zeros({4, 4}, at::kDouble));
  evaluator.ema->swap_in();
  EXPECT_TRUE(evaluator.net.weight.equal(source.average().to(at::kDouble)));

  Net plain;
  load_into(stateful(plain), path, {.select = "ema/weights"});
  EXPECT_TRUE(plain.weight.equal(source.average()));
}

}  // namespace
}  // namespace ckpt::test
