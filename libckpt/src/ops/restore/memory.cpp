#include "ops/restore/memory.h"

#include <sys/mman.h>

#include <memory>

namespace ckpt::restore {

void prefer_huge_pages(MutableBytes memory) {
  constexpr std::size_t kHugePage = 2 << 20;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(kHugePage, kHugePage, start, size)) {
    ::madvise(start, size - size % kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace ckpt::restore
