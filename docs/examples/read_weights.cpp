// Reads one tensor from a checkpoint of any format, with no LibTorch: read_weights FILE PATH
#include <ckpt/cast.h>
#include <ckpt/ckpt.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const ckpt::Node node = ckpt::find_path(ckpt::open(argv[1]).root, argv[2]).value();
  const ckpt::Tensor tensor = ckpt::cast(node.tensor(), ckpt::DType::float32);
  std::vector<float> values(tensor.element_count());
  tensor.source->read(0, std::as_writable_bytes(std::span(values)));
  for (const float value : values) std::cout << value << '\n';
}
