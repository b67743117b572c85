// Coding a block as its distance from another (docs/format.md, "Prediction").
#pragma once

#include "codec/block.h"

namespace ckpt::codec {

enum class Predictor : std::uint8_t {
  none,
  copy,           // The block equals its reference and stores nothing.
  difference,     // From a reference of the same dtype.
  from_bfloat16,  // A float32 block, from the 16-bit floats that were rounded from it.
  from_float16,
};
inline constexpr Predictor kLastPredictor = Predictor::from_float16;

// The predictor for a tensor of one dtype from one of another, or none.
Predictor predictor_for(DType dtype, DType reference);

// How many bytes of the reference go with this many of the predicted tensor.
std::uint64_t reference_size(Predictor predictor, std::uint64_t size);

// Appends the coded block and says how it was predicted: by `offered`, as a copy, or, where a
// sample shows that neither pays, not at all.
Predictor encode_predicted(Bytes block, Layout layout, Predictor offered, Bytes reference,
                           Buffer& out);

// As decode_block(). `width` is that of the block's elements.
void decode_predicted(Bytes coded, unsigned width, Predictor predictor, Bytes reference,
                      MutableBytes block);

// An estimate of the bits that prediction saves on 128 elements; not positive where it does not
// pay.
int prediction_gain(Bytes block, Layout layout, Predictor predictor, Bytes reference);

}  // namespace ckpt::codec
