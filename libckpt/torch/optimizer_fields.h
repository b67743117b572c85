// The options and the state of each optimizer in torch::optim, under the names that Python uses.
#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace ckpt::libtorch {

// Each description calls `field(name, value)` for each option, and `field(name, value, needed)`
// for each piece of a parameter's state.

template <class OptionsType, class StateType>
struct AdamFields {
  using Options = OptionsType;
  using State = StateType;

  static void options(Options& options, const auto& field) {
    field("lr", options.lr());
    field("betas", options.betas());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("amsgrad", options.amsgrad());
  }
  static void state(State& state, const Options& options, const auto& field) {
    field("step", state.step(), true);
    field("exp_avg", state.exp_avg(), true);
    field("exp_avg_sq", state.exp_avg_sq(), true);
    field("max_exp_avg_sq", state.max_exp_avg_sq(), options.amsgrad());
  }
};
using Adam = AdamFields<torch::optim::AdamOptions, torch::optim::AdamParamState>;
using AdamW = AdamFields<torch::optim::AdamWOptions, torch::optim::AdamWParamState>;

struct Adagrad {
  using Options = torch::optim::AdagradOptions;
  using State = torch::optim::AdagradParamState;

  static void options(Options& options, const auto& field) {
    field("lr", options.lr());
    field("lr_decay", options.lr_decay());
    field("weight_decay", options.weight_decay());
    field("initial_accumulator_value", options.initial_accumulator_value());
    field("eps", options.eps());
  }
  static void state(State& state, const Options& /*options*/, const auto& field) {
    field("step", state.step(), true);
    field("sum", state.sum(), true);
  }
};

struct RMSprop {
  using Options = torch::optim::RMSpropOptions;
  using State = torch::optim::RMSpropParamState;

  static void options(Options& options, const auto& field) {
    field("lr", options.lr());
    field("alpha", options.alpha());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("momentum", options.momentum());
    field("centered", options.centered());
  }
  static void state(State& state, const Options& options, const auto& field) {
    field("step", state.step(), true);
    field("square_avg", state.square_avg(), true);
    field("momentum_buffer", state.momentum_buffer(), options.momentum() > 0);
    field("grad_avg", state.grad_avg(), options.centered());
  }
};

struct SGD {
  using Options = torch::optim::SGDOptions;
  using State = torch::optim::SGDParamState;

  static void options(Options& options, const auto& field) {
    field("lr", options.lr());
    field("momentum", options.momentum());
    field("dampening", options.dampening());
    field("weight_decay", options.weight_decay());
    field("nesterov", options.nesterov());
  }
  static void state(State& state, const Options& /*options*/, const auto& field) {
    field("momentum_buffer", state.momentum_buffer(), true);
  }
};

struct LBFGS {
  using Options = torch::optim::LBFGSOptions;
  using State = torch::optim::LBFGSParamState;

  static void options(Options& options, const auto& field) {
    field("lr", options.lr());
    field("max_iter", options.max_iter());
    field("max_eval", options.max_eval());
    field("tolerance_grad", options.tolerance_grad());
    field("tolerance_change", options.tolerance_change());
    field("history_size", options.history_size());
    field("line_search_fn", options.line_search_fn());
  }
  static void state(State& state, const Options& /*options*/, const auto& field) {
    field("func_evals", state.func_evals(), true);
    field("n_iter", state.n_iter(), true);
    // It has none of the rest if it began at the optimum.
    const bool begun = state.n_iter() > 0;
    field("t", state.t(), begun);
    field("prev_loss", state.prev_loss(), begun);
    field("d", state.d(), begun);
    field("H_diag", state.H_diag(), begun);
    field("prev_flat_grad", state.prev_flat_grad(), begun);
    field("old_dirs", state.old_dirs(), begun);
    field("old_stps", state.old_stps(), begun);
    field("ro", state.ro(), begun);
    field("al", state.al(), false);
  }
};

}  // namespace ckpt::libtorch
