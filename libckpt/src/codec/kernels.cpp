#include "codec/kernels.h"

#include <array>
#include <bit>
#include <cstring>

// AVX3_DL has all that the later AVX-512 targets could add, and without its byte compression
// AVX2 is as fast. The kernels keep vectors in arrays, which rules out scalable vectors.
#define HWY_WANT_AVX3_DL
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (((HWY_AVX2 - 1) & ~HWY_AVX3_DL) | HWY_SSSE3)
#else
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif
// Highway's dispatcher depends on the targets. An unoptimised build does not inline it, and under
// its usual name the linker would pick that of a file with other targets.
#define GetIndex GetIndexAmongCodecTargets  // NOLINT(readability-identifier-naming)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "codec/element_kernels-inl.h"
#include "codec/plane_kernels-inl.h"

namespace ckpt::codec::HWY_NAMESPACE {

const Kernels* kernel_table() {
  static constexpr Kernels kTable{
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
      &kXxh3Avx512,
#elif HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX2
      &kXxh3Avx2,
#else
      &kXxh3Baseline,
#endif
      split,        join,       pack,    unpack,   shift_right, merge_high, classify,
      resolve,      mark_zeros, compact, subtract, add,         widen,      largest};
  return &kTable;
}

}  // namespace ckpt::codec::HWY_NAMESPACE

#if HWY_ONCE
namespace ckpt::codec {

HWY_EXPORT(kernel_table);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

std::vector<std::int64_t> runnable_targets() {
  std::vector<std::int64_t> targets;
  for (std::int64_t left = hwy::SupportedTargets() & HWY_TARGETS; left != 0; left &= left - 1) {
    targets.push_back(left & -left);
  }
  return targets;
}

}  // namespace ckpt::codec
#endif
