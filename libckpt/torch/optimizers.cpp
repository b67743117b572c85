// The optimizers of torch::optim, in the layout of Python's Optimizer.state_dict().
#include <ckpt/cast.h>
#include <ckpt/libtorch.h>

#include <algorithm>
#include <cmath>
#include <concepts>

#include "optimizer_fields.h"
#include "tensors.h"

namespace ckpt::libtorch {
namespace {

template <class T>
concept TensorList = std::same_as<typename T::value_type, at::Tensor>;

Node encode(const std::convertible_to<Node> auto& value) { return value; }
Node encode(const at::Tensor& tensor) { return tensor.defined() ? to_node(tensor) : Node(); }
Node encode(const std::tuple<double, double>& pair) {
  return Node::tuple({std::get<0>(pair), std::get<1>(pair)});
}
Node encode(const TensorList auto& tensors) {
  std::vector<Node> items;
  items.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) items.push_back(encode(tensor));
  return Node::list(std::move(items));
}
template <class T>
Node encode(const std::optional<T>& value) {
  return value ? encode(*value) : Node();
}

// Python keeps some numbers as tensors, and some tensors as numbers.
class Decoder {
 public:
  // In a rehearsal, tensors are not read.
  explicit Decoder(bool rehearsal) : rehearsal_(rehearsal) {}

  void operator()(const Node& node, bool& value) const { value = node.as_bool(); }
  void operator()(const Node& node, std::string& value) const { value = node.as_text(); }
  void operator()(const Node& node, double& value) const { value = number(node); }
  void operator()(const Node& node, std::int64_t& value) const {
    value = node.is(Kind::integer) ? node.as_integer() : std::llround(number(node));
  }
  void operator()(const Node& node, std::tuple<double, double>& pair) const {
    pair = {number(node[0]), number(node[1])};
  }
  void operator()(const Node& node, at::Tensor& tensor) const {
    if (node.is(Kind::null)) return;
    if (!node.is(Kind::tensor)) {
      tensor = at::scalar_tensor(node.as_real());
    } else if (!rehearsal_) {
      tensor = to_tensor(node);
    }
  }
  void operator()(const Node& node, TensorList auto& tensors) const {
    for (const Node& item : node.items()) (*this)(item, tensors.emplace_back());
  }
  template <class T>
  void operator()(const Node& node, std::optional<T>& value) const {
    if (node.is(Kind::null)) {
      value.reset();
      return;
    }
    T decoded{};
    (*this)(node, decoded);
    value = std::move(decoded);
  }

 private:
  static double number(const Node& node) {
    if (!node.is(Kind::tensor) || node.tensor().element_count() != 1) return node.as_real();
    if (!node.tensor().source) throw Error(ErrorKind::mismatch, "a number is a meta tensor");
    const std::string bytes = node.tensor().source->read_all();
    double value = 0;
    widen(node.tensor().dtype, std::as_bytes(std::span(bytes)), {&value, 1});
    return value;
  }

  bool rehearsal_;
};

bool is_set(const Node* value) { return value && !value->is(Kind::null); }

template <class Fields>
class Optimizer final : public Stateful {
 public:
  explicit Optimizer(torch::optim::Optimizer& optimizer) : optimizer_(optimizer) {}

  Form form() const override { return Form::optimizer; }

  Node state_dict() override {
    Map states;
    std::vector<Node> groups;
    std::size_t next = 0;
    for (torch::optim::OptimizerParamGroup& group : optimizer_.param_groups()) {
      auto& options = static_cast<Options&>(group.options());
      std::vector<Node> ids;
      for (const at::Tensor& parameter : group.params()) {
        const Node& id = ids.emplace_back(next++);
        const auto found = optimizer_.state().find(parameter.unsafeGetTensorImpl());
        if (found == optimizer_.state().end()) continue;
        states.set(id, encode_state(static_cast<State&>(*found->second), options));
      }
      groups.emplace_back(encode_options(options)).map().set("params", Node::list(std::move(ids)));
    }
    return Map{{"state", std::move(states)}, {"param_groups", Node::list(std::move(groups))}};
  }

  std::vector<Node> parameters() override {
    std::vector<Node> all;
    for (const torch::optim::OptimizerParamGroup& group : optimizer_.param_groups()) {
      for (const at::Tensor& parameter : group.params()) all.push_back(to_node(parameter));
    }
    return all;
  }

  Node allocate(const Tensor& like, std::optional<std::size_t> parameter) override {
    if (!parameter) return to_node(empty_like(like, at::kCPU));
    const at::Tensor& owner = parameter_at(*parameter);
    const at::Tensor fresh = empty_like(like, owner.device());
    if (owner.is_contiguous() || fresh.sizes() != owner.sizes()) return to_node(fresh);
    // As the optimizer would have made it: with the parameter's order of strides.
    return to_node(at::empty_like(owner.detach(), fresh.options()));
  }

  void check(const Node& state) override { decode(state, Decoder(true)); }

  void load_state_dict(const Node& state) override {
    Decoded decoded = decode(state, Decoder(false));
    for (std::size_t i = 0; i < decoded.options.size(); ++i) {
      static_cast<Options&>(optimizer_.param_groups()[i].options()) = decoded.options[i];
    }
    optimizer_.state() = std::move(decoded.states);
  }

 private:
  using Options = Fields::Options;
  using State = Fields::State;

  static constexpr bool kIsAdam = std::same_as<Fields, Adam> || std::same_as<Fields, AdamW>;
  static constexpr bool kDecouples = std::same_as<Fields, AdamW>;

  struct Decoded {
    std::vector<Options> options;
    std::remove_cvref_t<decltype(std::declval<torch::optim::Optimizer>().state())> states;
  };

  const at::Tensor& parameter_at(std::size_t position) const {
    auto group = optimizer_.param_groups().begin();
    for (; position >= group->params().size(); ++group) position -= group->params().size();
    return group->params()[position];
  }

  static Map encode_options(Options& options) {
    Map map;
    Fields::options(options,
                    [&](const char* key, const auto& value) { map.set(key, encode(value)); });
    if constexpr (kIsAdam) map.set("decoupled_weight_decay", kDecouples);
    return map;
  }

  static Map encode_state(State& state, const Options& options) {
    Map map;
    Fields::state(state, options, [&](const char* key, const auto& value, bool /*needed*/) {
      if (const Node node = encode(value); is_set(&node)) map.set(key, node);
    });
    return map;
  }

  Decoded decode(const Node& stored, const Decoder& decoder) const {
    Decoded decoded;
    std::size_t next = 0;
    for (const torch::optim::OptimizerParamGroup& group : optimizer_.param_groups()) {
      const Node& stored_group = stored["param_groups"][decoded.options.size()];
      Options& options = decoded.options.emplace_back(static_cast<const Options&>(group.options()));
      Fields::options(options,
                      [&](const char* key, auto& value) { decoder(stored_group[key], value); });
      require_same_algorithm(stored_group, options);
      for (const at::Tensor& parameter : group.params()) {
        std::unique_ptr<State> state = decode_state(stored["state"].find(next++), options, decoder);
        if (!state) state = initial_state(parameter, options);
        if (state) decoded.states.emplace(parameter.unsafeGetTensorImpl(), std::move(state));
      }
    }
    return decoded;
  }

  static void require_same_algorithm(const Node& group, const Options& options) {
    if (const Node* maximize = group.find("maximize"); maximize && *maximize == Node(true)) {
      throw Error(ErrorKind::unsupported, "was saved with `maximize`, which LibTorch lacks");
    }
    if constexpr (kIsAdam) {
      if (options.weight_decay() != 0 && group["decoupled_weight_decay"] != Node(kDecouples)) {
        throw Error(ErrorKind::mismatch, kDecouples ? "was saved by Adam, and the target is AdamW"
                                                    : "was saved by AdamW, and the target is Adam");
      }
    }
  }

  // Null if the parameter has not been stepped.
  static std::unique_ptr<State> decode_state(const Node* stored, const Options& options,
                                             const Decoder& decoder) {
    if (!stored) return nullptr;
    const auto count = std::ranges::count_if(
        stored->map(), [](const Map::Entry& entry) { return is_set(&entry.value); });
    if (count == 0) return nullptr;
    auto state = std::make_unique<State>();
    std::ptrdiff_t taken = 0;
    bool whole = true;
    Fields::state(*state, options, [&](const char* key, auto& value, bool needed) {
      const Node* node = stored->find(key);
      if (is_set(node)) {
        decoder(*node, value);
        ++taken;
      } else if (needed) {
        whole = false;
      }
    });
    if (whole && taken == count) return state;
    throw Error(ErrorKind::mismatch,
                "holds the state of another kind of optimizer: " + repr(*stored));
  }

  // Adagrad alone makes its state when it is constructed, and cannot step without it.
  static std::unique_ptr<State> initial_state([[maybe_unused]] const at::Tensor& parameter,
                                              [[maybe_unused]] const Options& options) {
    std::unique_ptr<State> state;
    if constexpr (std::same_as<Fields, Adagrad>) {
      state = std::make_unique<State>();
      state->sum(at::full_like(parameter.detach(), options.initial_accumulator_value()));
    }
    return state;
  }

  torch::optim::Optimizer& optimizer_;
};

}  // namespace

std::shared_ptr<Stateful> stateful(torch::optim::Optimizer& optimizer) {
  namespace optim = torch::optim;
  if (dynamic_cast<optim::AdamW*>(&optimizer)) return std::make_shared<Optimizer<AdamW>>(optimizer);
  if (dynamic_cast<optim::Adam*>(&optimizer)) return std::make_shared<Optimizer<Adam>>(optimizer);
  if (dynamic_cast<optim::SGD*>(&optimizer)) return std::make_shared<Optimizer<SGD>>(optimizer);
  if (dynamic_cast<optim::LBFGS*>(&optimizer)) return std::make_shared<Optimizer<LBFGS>>(optimizer);
  if (dynamic_cast<optim::Adagrad*>(&optimizer))
    return std::make_shared<Optimizer<Adagrad>>(optimizer);
  if (dynamic_cast<optim::RMSprop*>(&optimizer))
    return std::make_shared<Optimizer<RMSprop>>(optimizer);
  throw Error(ErrorKind::unsupported,
              "this optimizer is none of torch::optim's; give it a Stateful of Form::optimizer");
}

}  // namespace ckpt::libtorch
