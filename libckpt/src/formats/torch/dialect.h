// Makes tensors of the calls by which PyTorch's pickles rebuild them. Sparse and nested tensors,
// and subclasses that wrap other tensors, stay objects that hold their dense parts.
#pragma once

#include "formats/numpy/pickled.h"
#include "formats/storage/view.h"

namespace ckpt::formats::torch {

class Dialect : public numpy::Dialect {
 public:
  // Gives the `size` bytes of the storage named `key`, the same source each time.
  using FindStorage =
      std::function<SourcePtr(const std::string& key, DType dtype, std::uint64_t size)>;

  // Without `find_storage`, it reads a plain pickle, whose storages are inside it.
  explicit Dialect(FindStorage find_storage = {}, bool big_endian = false)
      : find_storage_(std::move(find_storage)), big_endian_(big_endian) {}

  Node persistent(const Node& id) override;
  std::optional<Node> call(const Object& function, const Node& arguments) override;
  std::optional<Node> build(const Object& object, const Node& state) override;

  // Whether some object looked like an nn.Module.
  bool saw_module() const { return saw_module_; }

 private:
  std::optional<Tensor> rebuild(const Object& function, const Node& arguments);
  Tensor rebuild_dense(const Node& arguments, std::optional<DType> dtype, const Node* flags);
  std::optional<Tensor> rebuild_quantized(const Node& arguments);
  std::optional<Tensor> rebuild_subclass(const Node& arguments);

  FindStorage find_storage_;
  bool big_endian_;
  bool saw_module_ = false;
  storage::Views views_;
  // One map serves all, since nearly every storage ends inside a tensor.
  Node storage_attributes_ = Map{{"storage", true}};
  std::unordered_map<SourcePtr, SourcePtr> swapped_;
};

}  // namespace ckpt::formats::torch
