#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <ckpt/libtorch.h>
#include <torch/nn/module.h>

#include <cmath>
#include <unordered_map>
#include <unordered_set>

namespace ckpt::libtorch {
namespace {

// A dict of `make(key, tensor)`, in which tied tensors stay tied.
template <class Make>
TensorDict transformed(const TensorDict& tensors, const Make& make) {
  const c10::NoGradGuard no_grad;
  TensorDict result;
  std::unordered_map<const void*, at::Tensor> made;
  for (const auto& item : tensors) {
    at::Tensor& tensor = made[item.value().unsafeGetTensorImpl()];
    if (!tensor.defined()) tensor = make(item.key(), item.value());
    result.insert(item.key(), tensor);
  }
  return result;
}

void copy_all(const TensorDict& from, const TensorDict& to) {
  const c10::NoGradGuard no_grad;
  for (const auto& item : to) item.value().copy_(from[item.key()]);
}

// In 16 bits, a small step towards the weights would round to nothing.
at::ScalarType averaging_type(const at::Tensor& weight) {
  return weight.is_floating_point() && weight.element_size() < 4 ? at::kFloat
                                                                 : weight.scalar_type();
}

}  // namespace

Ema::Ema(torch::nn::Module& model, double decay) : model_(model), decay_(decay) {
  if (std::isnan(decay) || decay < 0 || decay > 1)
    throw Error(ErrorKind::mismatch, "an EMA's decay is from 0 to 1");
  average_ = transformed(libtorch::state_dict(model), [](const auto&, const at::Tensor& weight) {
    return weight.to(averaging_type(weight), /*non_blocking=*/false, /*copy=*/true);
  });
}

void Ema::follow_model() {
  average_ =
      transformed(libtorch::state_dict(model_), [&](const auto& key, const at::Tensor& weight) {
        return average_[key].to(weight.device(), averaging_type(weight));
      });
}

// Training makes no infinities, so each parameter is looked at only once.
bool Ema::is_finite(const std::string& key, const at::Tensor& weight) {
  const auto [entry, is_new] = started_finite_.try_emplace(key);
  if (is_new) entry->second = weight.isfinite().all().item<bool>();
  return entry->second;
}

void Ema::update() {
  if (!raw_.is_empty())
    throw Error(ErrorKind::mismatch, "the EMA is swapped in; swap it out first");
  follow_model();
  const c10::NoGradGuard no_grad;
  std::unordered_set<const void*> parameters, done;
  for (const at::Tensor& parameter : model_.parameters())
    parameters.insert(parameter.unsafeGetTensorImpl());
  for (const auto& item : libtorch::state_dict(model_)) {
    at::Tensor& average = average_[item.key()];
    if (!done.insert(average.unsafeGetTensorImpl()).second) continue;
    if (updates_ > 0 && (average.is_floating_point() || average.is_complex())) {
      const at::Tensor value = item.value().to(average.scalar_type());
      average.lerp_(value, 1 - decay_);
      // It may hold infinities, as a mask does, and their average would be NaN.
      if (!parameters.contains(item.value().unsafeGetTensorImpl()) ||
          !is_finite(item.key(), value)) {
        at::where_out(average, average.isfinite(), average, value);
      }
    } else {
      average.copy_(item.value());
    }
  }
  ++updates_;
}

void Ema::swap_in() {
  if (updates_ == 0) throw Error(ErrorKind::mismatch, "the EMA was neither trained nor restored");
  if (!raw_.is_empty()) return;
  const TensorDict weights = libtorch::state_dict(model_);
  raw_ = transformed(weights, [](const auto&, const at::Tensor& weight) { return weight.clone(); });
  copy_all(average_, weights);
}

void Ema::swap_out() {
  if (raw_.is_empty()) return;
  copy_all(raw_, libtorch::state_dict(model_));
  raw_.clear();
}

Node Ema::state_dict() {
  follow_model();
  return Map{{"decay", decay_}, {"updates", updates_}, {"weights", to_node(average_)}};
}

void Ema::check(const Node& state) {
  state["decay"].as_real();
  state["updates"].as_unsigned();
}

// The weights were filled in place.
void Ema::load_state_dict(const Node& state) {
  decay_ = state["decay"].as_real();
  updates_ = state["updates"].as_integer();
  started_finite_.clear();
  if (!raw_.is_empty()) copy_all(average_, libtorch::state_dict(model_));
}

std::vector<Stateful::StandIn> Ema::stand_ins() {
  std::vector<StandIn> all;
  if (raw_.is_empty()) return all;
  for (const auto& item : libtorch::state_dict(model_)) {
    all.push_back({to_node(item.value()), to_node(raw_[item.key()])});
  }
  return all;
}

}  // namespace ckpt::libtorch
