#include "codec/hash.h"

#include "codec/kernels.h"

namespace ckpt::codec {

Hash hash128(Bytes bytes) {
  Hash hash;
  kernels().xxh3->hash128(bytes.data(), bytes.size(), hash.data());
  return hash;
}

std::uint64_t hash64(Bytes bytes, std::uint64_t seed) {
  return kernels().xxh3->hash64(bytes.data(), bytes.size(), seed);
}

}  // namespace ckpt::codec
