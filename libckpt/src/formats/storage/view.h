// Tensors that are views of a storage, which several may share and one checksum may cover.
#pragma once

#include <ckpt/tree.h>

#include <compare>
#include <map>
#include <unordered_map>

namespace ckpt::formats::storage {

// How a tensor lies in its storage. Offset and strides count elements.
struct Layout {
  DType dtype = DType::uint8;  // Of at least 8 bits.
  std::uint64_t offset = 0;
  Shape shape{}, strides{};
  bool big_endian = false, conjugate = false, negative = false;

  auto operator<=>(const Layout&) const = default;
};

Shape row_major_strides(const Shape& shape);
Shape column_major_strides(const Shape& shape);

// The tensor's elements in row-major order. Reading all of them checks the whole storage.
SourcePtr view(const SourcePtr& storage, const Layout& layout);

// The same for the tensors of one file. Equal views of a storage get one source, which ties them,
// and different ones share its stored size.
class Views {
 public:
  SourcePtr view(const SourcePtr& storage, const Layout& layout);

 private:
  std::map<std::pair<const Source*, Layout>, SourcePtr> views_;
  // The sizes of each storage's views, added up.
  std::unordered_map<SourcePtr, std::shared_ptr<double>> claims_;
  std::uint64_t broadcast_bytes_ = 0;
};

// From a tuple or list of counts, or a torch.Size.
Shape shape_of(const Node& sizes);
// As a tuple.
Node node_of(const Shape& shape);

}  // namespace ckpt::formats::storage
