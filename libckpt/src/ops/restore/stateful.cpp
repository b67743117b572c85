#include <ckpt/restore.h>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {
namespace {

using Variables = std::vector<std::pair<std::string, Variable>>;

void assign(bool& variable, const Node& value) { variable = value.as_bool(); }
void assign(std::int64_t& variable, const Node& value) { variable = value.as_integer(); }
void assign(double& variable, const Node& value) { variable = value.as_real(); }
void assign(std::string& variable, const Node& value) { variable = value.as_text(); }

class Values final : public Stateful {
 public:
  explicit Values(Variables variables) : variables_(std::move(variables)) {}

  Node state_dict() override {
    Map state;
    for (const auto& [key, variable] : variables_) {
      state.set(key, std::visit([](const auto* value) { return Node(*value); }, variable));
    }
    return state;
  }

  void check(const Node& state) override {
    for (const auto& [key, variable] : variables_) {
      const Node& stored = state[key];
      const auto try_on_a_copy = [&](const auto* value) {
        auto copy = *value;
        assign(copy, stored);
      };
      try {
        std::visit(try_on_a_copy, variable);
      } catch (const Error& error) {
        fail(error.kind(), "'{}': {}", key, error.cause());
      }
    }
  }

  void load_state_dict(const Node& state) override {
    for (const auto& [key, variable] : variables_) {
      const Node& stored = state[key];
      std::visit([&](auto* value) { assign(*value, stored); }, variable);
    }
  }

 private:
  Variables variables_;
};

}  // namespace

Node Stateful::allocate(const Tensor& like, std::optional<std::size_t> /*parameter*/) {
  const auto buffer = std::make_shared<Buffer>(like.byte_size());
  Node tensor = live_tensor(like.dtype, like.shape, buffer->bytes(), buffer);
  tensor.tensor().attributes = like.attributes;
  return tensor;
}

std::shared_ptr<Stateful> values(Variables variables) {
  return std::make_shared<Values>(std::move(variables));
}

}  // namespace ckpt
