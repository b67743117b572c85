// Sources that change each element of another as it is read.
#pragma once

#include <ckpt/source.h>

namespace ckpt::formats::storage {

SourcePtr from_big_endian(SourcePtr elements, DType dtype);
SourcePtr negated(SourcePtr elements, DType dtype);
SourcePtr conjugated(SourcePtr elements, DType dtype);

}  // namespace ckpt::formats::storage
