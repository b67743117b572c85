// NumPy's arrays and scalars inside pickles.
#pragma once

#include "formats/pickle/pickler.h"
#include "formats/pickle/unpickler.h"

namespace ckpt::formats::numpy {

// Makes tensors of those whose type has a DType. The others stay objects.
class Dialect : public pickle::Dialect {
 public:
  std::optional<Node> call(const Object& function, const Node& arguments) override;
  std::optional<Node> build(const Object& object, const Node& state) override;
};

// The shape of an array that stayed an object, or nothing for any other node.
std::optional<Shape> shape_of_pickled_array(const Node& node);

// Whether the tensor is marked as a NumPy value, and still has a type that NumPy knows.
bool is_numpy_value(const Tensor& tensor);
void save_value(pickle::Pickler& pickler, const Tensor& tensor);

}  // namespace ckpt::formats::numpy
