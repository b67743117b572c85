// Saves a tensor of LibTorch to the given file and prints the sum of what it reads back.
#include <ATen/ops/arange.h>
#include <ckpt/ckpt.h>
#include <ckpt/libtorch.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  ckpt::save({.root = ckpt::libtorch::to_node(at::arange(5))}, argv[1]);
  std::cout << ckpt::libtorch::to_tensor(ckpt::open(argv[1]).root).sum().item<int>() << '\n';
}
