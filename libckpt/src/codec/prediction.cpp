#include "codec/prediction.h"

#include <algorithm>

#include "codec/plan.h"
#include "codec/plane.h"
#include "codec/scratch.h"

namespace ckpt::codec {
namespace {

bool widens(Predictor predictor) {
  return predictor == Predictor::from_bfloat16 || predictor == Predictor::from_float16;
}

// The reference as elements of the predicted block's type; `room` is as large as that block.
const Byte* predict(Predictor predictor, Bytes reference, Byte* room) {
  if (!widens(predictor)) return byte_pointer(reference);
  kernels().widen(byte_pointer(reference), reference.size() / 2,
                  predictor == Predictor::from_float16, room);
  return room;
}

// Both codings spend about three bits on a value's magnitude. Beyond those, a residual costs its
// significant bits, and a float its sign and as much of its mantissa as is in use.
int bits_saved(const Byte* elements, const Byte* residuals, Elements shape,
               Layout::Content content) {
  constexpr std::uint32_t kSamples = 128;
  int residual_bits = 0, integer_bits = 0, nonzero = 0;
  std::uint64_t any_set = 0;
  for (std::uint32_t i = 0; i < kSamples; ++i) {
    const std::size_t index = sample_position(i, shape.count);
    const std::uint64_t element = element_at(elements, index, shape.width);
    residual_bits += std::bit_width(element_at(residuals, index, shape.width));
    integer_bits += std::bit_width(element);
    nonzero += element != 0 ? 1 : 0;
    any_set |= element;
  }
  if (content != Layout::Content::floats) return integer_bits - 2 * residual_bits;
  constexpr std::array<int, 4> kBitsBesideExponent{3, 8, 24, 53};
  const int in_use =
      kBitsBesideExponent[std::bit_width(shape.width / 2)] - std::countr_zero(any_set);
  // Byte planes cannot use all that a residual saves, least of all a wide one's.
  const int margin = shape.width >= 4 ? 1 : 0;
  return nonzero * (in_use - margin) - residual_bits;
}

// Fills `residuals` and returns their bits_saved().
int subtract(Bytes block, Layout layout, Predictor predictor, Bytes reference, Byte* residuals) {
  const Elements shape{block.size() / layout.width, layout.width};
  kernels().subtract(byte_pointer(block), predict(predictor, reference, residuals), shape,
                     residuals);
  return bits_saved(byte_pointer(block), residuals, shape, layout.content);
}

bool is_copy(Bytes block, Predictor offered, Bytes reference) {
  return !widens(offered) && std::memcmp(block.data(), reference.data(), block.size()) == 0;
}

}  // namespace

Predictor predictor_for(DType dtype, DType reference) {
  if (dtype == reference) return Predictor::difference;
  if (dtype != DType::float32) return Predictor::none;
  if (reference == DType::bfloat16) return Predictor::from_bfloat16;
  return reference == DType::float16 ? Predictor::from_float16 : Predictor::none;
}

std::uint64_t reference_size(Predictor predictor, std::uint64_t size) {
  return widens(predictor) ? size / 2 : size;
}

int prediction_gain(Bytes block, Layout layout, Predictor predictor, Bytes reference) {
  const Scratch residuals(block.size());
  return subtract(block, layout, predictor, reference, residuals.data());
}

Predictor encode_predicted(Bytes block, Layout layout, Predictor offered, Bytes reference,
                           Buffer& out) {
  if (is_copy(block, offered, reference)) return Predictor::copy;
  const Scratch residuals(block.size());
  if (offered != Predictor::copy &&
      subtract(block, layout, offered, reference, residuals.data()) > 0) {
    encode_block(residuals.bytes(), {layout.width, Layout::Content::residuals}, out);
    return offered;
  }
  encode_block(block, layout, out);
  return Predictor::none;
}

void decode_predicted(Bytes coded, unsigned width, Predictor predictor, Bytes reference,
                      MutableBytes block) {
  if (predictor == Predictor::copy) {
    if (!coded.empty()) fail_to_decode();
    std::memcpy(block.data(), reference.data(), block.size());
    return;
  }
  if (widens(predictor) && width != 4) fail_to_decode();
  decode_block(coded, block);
  const Scratch widened(widens(predictor) ? block.size() : 0);
  kernels().add(byte_pointer(block), predict(predictor, reference, widened.data()),
                {block.size() / width, width}, mutable_byte_pointer(block));
}

}  // namespace ckpt::codec
