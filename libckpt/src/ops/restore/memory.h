#pragma once

#include <ckpt/source.h>

namespace ckpt::restore {

// A hint for memory that is about to be written for the first time. Faulting it in by small pages
// takes longer than decoding into it.
void prefer_huge_pages(MutableBytes memory);

}  // namespace ckpt::restore
