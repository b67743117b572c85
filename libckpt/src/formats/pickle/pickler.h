// Writes a tree as a pickle of protocol 2, keeping to the instructions that
// torch.load(weights_only=True) takes wherever a value can be spelled with them.
#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <map>
#include <memory_resource>
#include <unordered_map>

#include "formats/pickle/opcodes.h"

namespace ckpt::formats::pickle {

class Pickler {
 public:
  // Leaves one value on the stack, by calling the methods below.
  using TensorSaver = std::function<void(Pickler& pickler, const Tensor& tensor)>;

  // The pickle, in parts. Errors name the path of what could not be written.
  static std::vector<SourcePtr> dump(const Node& root, const TensorSaver& save_tensor);

  // `node` must be part of the tree, or a scalar.
  Pickler& save(const Node& node);
  Pickler& op(Op op);
  Pickler& boolean(bool value) { return op(value ? Op::yes : Op::no); }
  Pickler& integer(std::int64_t value);
  Pickler& text(std::string_view text);
  Pickler& bytes(const SourcePtr& bytes);
  Pickler& counts(const Shape& counts);  // As a tuple.
  Pickler& global(std::string_view module, std::string_view name);
  // The arguments go between these two.
  Pickler& begin_call(std::string_view module, std::string_view name);
  Pickler& end_call() { return op(Op::tuple).op(Op::reduce); }

 private:
  explicit Pickler(const TensorSaver& save_tensor) : save_tensor_(save_tensor) {}

  void save_scalar(const Node& node);
  void save_container(const Node& node);
  void save_items(const std::vector<Node>& items, Op add);
  void save_instance(const Node& node, const Object& object);
  void save_entries(const Map& map);
  void save_reference(const Object& object);
  void spell_bytes(std::string_view bytes);
  void with_u32_or_u64(Op narrow, Op wide, std::uint64_t operand);
  void with_u8_or_u32(Op narrow, Op wide, std::uint32_t operand);
  bool recall(const Node& node);
  bool remember(const Node& node);

  const TensorSaver& save_tensor_;
  std::vector<SourcePtr> parts_;
  std::string out_;
  std::uint64_t spelled_bytes_ = 0;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const void*, std::uint32_t> memo_{&arena_};
  std::unordered_map<std::string, std::uint32_t> globals_;
  std::string global_;
  std::uint32_t slots_ = 0;
  std::vector<const Node*> ancestors_;
};

}  // namespace ckpt::formats::pickle
