#pragma once

#include <ckpt/source.h>

namespace ckpt::codec {

// XXH3, with the widest vectors that the CPU has.
Hash hash128(Bytes bytes);
std::uint64_t hash64(Bytes bytes, std::uint64_t seed = 0);

}  // namespace ckpt::codec
