#include "codec/xxh3.h"

// GCC 12 warns about its own AVX-512 intrinsics (GCC bug 105593).
#if __GNUC__ == 12
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ckpt::codec {
namespace {

void hash128(const void* bytes, std::size_t size, void* hash) {
  XXH128_canonicalFromHash(static_cast<XXH128_canonical_t*>(hash), XXH3_128bits(bytes, size));
}

std::uint64_t hash64(const void* bytes, std::size_t size, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

}  // namespace

const Xxh3 CKPT_XXH3_VARIANT{hash128, hash64};

}  // namespace ckpt::codec
