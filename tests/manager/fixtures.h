// Parts made of plain memory, for testing the core without a framework.
#pragma once

#include <ckpt/restore.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "support/support.h"

namespace ckpt::test {

inline Node live_floats(std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return live_tensor(DType::float32, {owner->size()}, std::as_writable_bytes(std::span(*owner)),
                     owner);
}

inline void overwrite(const Node& live, const std::vector<float>& values) {
  dynamic_cast<const Live&>(*live.tensor().source).write(0, std::as_bytes(std::span(values)));
}

// Its state is whatever tree it holds.
class Holder final : public Stateful {
 public:
  Holder(Form form, Node tree) : state(std::move(tree)), form_(form) {}

  Form form() const override { return form_; }
  Node state_dict() override { return state; }
  void load_state_dict(const Node& stored) override { state = stored; }
  bool resizes(const std::string& /*path*/) override { return takes_new_tensors; }
  std::vector<Node> parameters() override { return owned; }

  float first(const char* key) const { return floats_of(state[key])[0]; }

  Node state;
  std::vector<Node> owned;
  bool takes_new_tensors = false;

 private:
  Form form_;
};

inline std::shared_ptr<Holder> model_of(Map weights) {
  return std::make_shared<Holder>(Stateful::Form::weights, std::move(weights));
}

inline std::shared_ptr<Holder> object_of(Map state) {
  return std::make_shared<Holder>(Stateful::Form::free, std::move(state));
}

inline std::shared_ptr<Holder> model_with(const std::vector<std::string>& keys) {
  Map weights;
  for (const std::string& key : keys) weights.set(key, live_floats({0}));
  return model_of(weights);
}

// The stored tensors hold 1, 2, 3 and so on.
inline Checkpoint stored_with(const std::vector<std::string>& keys) {
  Map weights;
  for (const std::string& key : keys) {
    weights.set(key, float_tensor({static_cast<float>(weights.size() + 1)}));
  }
  return {weights};
}

}  // namespace ckpt::test
