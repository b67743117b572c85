// Saves a step to the given file, reads it back, and catches an error of the library.
#include <ckpt/ckpt.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  ckpt::save({.root = ckpt::Map{{"step", 7}}}, argv[1]);
  std::cout << ckpt::repr(ckpt::find_path(ckpt::open(argv[1]).root, "step").value()) << '\n';
  try {
    ckpt::open("absent.ckz");
  } catch (const ckpt::Error& error) {
    std::cout << error.file() << '\n';
  }
}
