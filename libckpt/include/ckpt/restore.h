// Filling live objects from a checkpoint, in place.
//
// A restore has three steps. It checks names, shapes, dtypes and ties, changing nothing. It reads
// each stored tensor straight into its live one, on all cores. Then it hands each part its state.
// An error after the first step says that the target is partly overwritten.
#pragma once

#include <ckpt/checkpoint.h>
#include <ckpt/live.h>
#include <ckpt/match.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace CKPT_PUBLIC ckpt {

// Something whose state is saved and restored. Its methods are called only on the caller's thread.
class Stateful {
 public:
  enum class Form : std::uint8_t {
    // Any tree. The stored one may hold more, and may lack values other than live tensors.
    free,
    // Containers of tensors. Each tensor needs a stored one, and each stored one a destination.
    tensors,
    // Like `tensors`, and a model: its keys name the optimizers' parameters.
    weights,
    // {"state": {0: {...}}, "param_groups": [{"params": [0], "lr": ...}]}, as in PyTorch. Groups
    // without "param_names" get them from the other parts that hold the parameters.
    optimizer,
  };

  // A live tensor that is lent out, and the one that holds its contents meanwhile.
  struct StandIn {
    Node original, holder;
  };

  Stateful() = default;
  Stateful(const Stateful&) = delete;
  Stateful& operator=(const Stateful&) = delete;
  virtual ~Stateful() = default;

  virtual Form form() const { return Form::free; }

  // The present state. A restore overwrites the tensors whose source is Live, and replaces others.
  virtual Node state_dict() = 0;
  // Takes the stored state. Each of its tensors is a node that state_dict() or allocate() gave,
  // already filled. Keys are spelled, and an optimizer's parameters numbered, as in state_dict().
  virtual void load_state_dict(const Node& state) = 0;

  // Throws if load_state_dict() would; tensors that allocate() will make are still the stored
  // ones. It is called before anything is changed.
  virtual void check(const Node& /*state*/) {}
  // A new live tensor for a stored one that has no destination; by default in host memory. If
  // `parameter` is set, it is optimizer state that belongs on the device of parameters()[that].
  virtual Node allocate(const Tensor& like, std::optional<std::size_t> parameter);
  // Whether load_state_dict() takes new tensors at this path of the state in place of the live
  // ones: of another shape, or fewer, or none. In Form::tensors, all beneath the path is then as
  // stored.
  virtual bool resizes(const std::string& /*path*/) { return false; }
  // An optimizer's parameters as live tensors, in the order of its groups.
  virtual std::vector<Node> parameters() { return {}; }
  // For an EMA that is swapped in: every part then saves and restores `holder` for `original`.
  virtual std::vector<StandIn> stand_ins() { return {}; }
};

struct Part {
  // Its key in a manager's checkpoints. For load_into() it is a path (walk.h), empty for the root,
  // and a part leaves alone what a deeper part takes.
  std::string name;
  std::shared_ptr<Stateful> state;
  // A checkpoint may lack it.
  bool optional = false;
  // It belongs to one rank, as an RNG or a data position does, and is restored on no other.
  bool local = false;
};

struct RestoreOptions {
  // If false, missing, unexpected and mis-shaped tensors are only reported.
  bool strict = true;
  // Allows casts that lose precision. Optimizer state keeps its dtype in any case.
  bool cast = false;
  // The path of the stored subtree to take as the root.
  std::string select{};
  // Applies to the keys of weights, and to the names of an optimizer's parameters.
  std::vector<Rename> rename{};
  // Reads everything twice, so that a damaged file changes nothing.
  bool verify_first = false;
  Work work{};
};

// Names are paths from the selected root.
struct RestoreReport {
  std::vector<Rename> renamed{};  // From the stored path to the live one.
  std::vector<std::string> missing{}, unexpected{}, misshaped{};
  // Parts that were left as they are: optional and absent, or local to another rank.
  std::vector<std::string> skipped{};
  // Restored tensors that hold NaN.
  std::vector<std::string> with_nan{};
  // Sentences on what was assumed or left out, such as optimizer state matched by position.
  std::vector<std::string> notes{};
};

// A map of each part's state under its name, ready to be saved. Its tensors are still live.
Node state_of(const std::vector<Part>& parts);

// A key of weights takes the stored key that is its longest suffix (match.h). Ambiguity, or no
// match at all, is an error even if not `strict`. What lies outside all parts is ignored.
RestoreReport load_into(const std::vector<Part>& parts, const Checkpoint& checkpoint,
                        const RestoreOptions& options = {});
// The whole checkpoint, or `options.select`, into one target.
RestoreReport load_into(std::shared_ptr<Stateful> target, const std::filesystem::path& path,
                        const RestoreOptions& options = {});

using Variable = std::variant<bool*, std::int64_t*, double*, std::string*>;

// Plain variables as a part: values({{"epoch", &epoch}, {"loss", &loss}}). They must outlive it.
std::shared_ptr<Stateful> values(std::vector<std::pair<std::string, Variable>> variables);

}  // namespace CKPT_PUBLIC ckpt
