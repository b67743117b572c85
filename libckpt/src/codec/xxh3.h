// xxHash picks its vector width when it is compiled, so xxh3.cpp is compiled once for each.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ckpt::codec {

struct Xxh3 {
  // Writes 16 bytes, most significant first.
  void (*hash128)(const void* bytes, std::size_t size, void* hash);
  std::uint64_t (*hash64)(const void* bytes, std::size_t size, std::uint64_t seed);
};

extern const Xxh3 kXxh3Baseline, kXxh3Avx2, kXxh3Avx512;

}  // namespace ckpt::codec
