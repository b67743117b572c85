// Changing the dtype of elements, rounding as PyTorch does.
#pragma once

#include <ckpt/tree.h>

#include <span>
#include <string>

namespace CKPT_PUBLIC ckpt {

// How many numbers `byte_count` bytes hold: two for a complex element or a float4_e2m1fn_x2, and
// none for an opaque dtype.
std::uint64_t value_count(DType dtype, std::uint64_t byte_count);

// Decodes the first out.size() numbers, which must be there. Quantized elements give their stored
// integers, complex ones their two parts in turn. `elements` needs no alignment.
void widen(DType dtype, Bytes elements, std::span<float> out);
void widen(DType dtype, Bytes elements, std::span<double> out);

// Booleans, integers and floats of whole bytes can be cast to one another, and complex dtypes
// likewise. Nothing is cast to float8_e8m0fnu, which holds scales.
bool can_cast(DType from, DType to);
// Whether every value of `from` is also one of `to`.
bool casts_exactly(DType from, DType to);

// A tensor that is cast as it is read; its attributes stay. Floats round to the nearest, ties to
// even, and lose their fraction on the way to an integer. Reading throws `mismatch`, naming `path`,
// at a value beyond the range of `to`. NaN stays NaN, and infinity stays where `to` has it.
Tensor cast(const Tensor& tensor, DType to, std::string path = {});

}  // namespace CKPT_PUBLIC ckpt
