#include "codec/block.h"

#include <algorithm>

#include "codec/plan.h"
#include "codec/plane.h"
#include "codec/scratch.h"

namespace ckpt::codec {
namespace {

// A coded block starts with its element width, or with 0 if it is stored as it is, and these flags.
constexpr Byte kStored = 0;
constexpr Byte kWidthMask = 0x0f;
constexpr Byte kFloat = 0x10;
constexpr Byte kSparse = 0x20;

constexpr std::size_t kWidest = 8;
// Below this, headers would eat the gain.
constexpr std::size_t kSmallestCodedBlock = 128;

bool is_sparse(const Byte* elements, Elements shape, Layout::Content content) {
  if (shape.width == 1) return false;
  constexpr std::uint32_t kSamples = 128;
  std::uint32_t zeros = 0;
  for (std::uint32_t i = 0; i < kSamples; ++i) {
    zeros += element_at(elements, sample_position(i, shape.count), shape.width) == 0 ? 1 : 0;
  }
  // Among floats zero is an outlier; among integers it is one small value of several.
  return zeros * (content == Layout::Content::floats ? 25 : 2) >= kSamples;
}

// Writes at most plane + 1 bytes at `out`, which may lie anywhere before `plane`.
Byte* put_plane(const Byte* plane, std::size_t count, Layout layout, Byte* out) {
  const Scratch coded(encoding_room(count));
  const bool try_zstd = layout.content == Layout::Content::integers;
  if (Byte* end = encode_plane(plane, count, try_zstd, coded.data())) {
    return std::copy(coded.data(), end, out);
  }
  *out++ = static_cast<Byte>(Method::raw);
  if (out != plane) std::memmove(out, plane, count);
  return out + count;
}

// `out` may overlap the planes.
Byte* encode_sparse(std::span<Byte* const> planes, Elements shape, Layout layout, Byte* out) {
  const Scratch zeros(shape.count);
  const Scratch kept(shape.width * shape.count);
  kernels().mark_zeros(planes.data(), shape, zeros.data());
  std::size_t count = 0;
  for (unsigned p = 0; p < shape.width; ++p) {
    count = kernels().compact(planes[p], zeros.data(), shape.count, kept.data() + p * count);
  }
  store<std::uint32_t>(out, count);
  out = encode_flags(zeros.data(), shape.count, out + 4);
  for (unsigned p = 0; p < shape.width; ++p)
    out = put_plane(kept.data() + p * count, count, layout, out);
  return out;
}

struct Coded {
  Byte* end;
  bool surely_finite;
};

Coded encode_planes(const Byte* elements, Elements shape, Layout layout, Byte* out) {
  const bool is_float = layout.content == Layout::Content::floats;
  Byte& header = *out++;
  header = shape.width | (is_float ? kFloat : 0);
  // All but the top plane usually stay raw, so each is put straight where it would then belong.
  // Splitting comes before any sampling because it brings the block into the cache at full speed.
  const Scratch top(shape.count);
  std::array<Byte*, kWidest> planes{};
  for (unsigned p = 0; p + 1 < shape.width; ++p) planes[p] = out + p * (shape.count + 1) + 1;
  planes[shape.width - 1] = top.data();
  kernels().split(elements, shape, is_float, planes.data());

  // The shortest exponent, float16's, has five bits; in NaN and infinity all of them are set.
  const bool surely_finite = is_float && shape.width > 1 &&
                             kernels().largest(top.data(), {shape.count, 1}, 0, 0xff) < 0xf8;
  if (is_sparse(elements, shape, layout.content)) {
    header |= kSparse;
    return {encode_sparse(std::span(planes).first(shape.width), shape, layout, out), surely_finite};
  }
  for (unsigned p = 0; p < shape.width; ++p) out = put_plane(planes[p], shape.count, layout, out);
  return {out, surely_finite};
}

void decode_planes(PlaneReader& reader, Byte header, MutableBytes block, MutableBytes echo) {
  const unsigned width = header & kWidthMask;
  if (!std::has_single_bit(width) || block.size() % width != 0 ||
      (header & ~(kWidthMask | kFloat | kSparse)) != 0) {
    fail_to_decode();
  }
  const Elements shape{block.size() / width, width};
  const bool sparse = (header & kSparse) != 0;
  const std::size_t kept = sparse ? reader.take_count(shape.count) : 0;
  const Scratch zeros(sparse ? shape.count : 0);
  if (sparse) reader.fields(shape.count, 1, zeros.data());

  const std::size_t pitch = ceil_div(shape.count, kSlack) * kSlack + kSlack;
  const Scratch room(width * pitch);
  std::array<const Byte*, kWidest> planes{};
  for (unsigned p = 0; p < width; ++p) {
    Byte* const plane = room.data() + p * pitch;
    if (!sparse) {
      planes[p] = reader.plane(shape.count, plane);
      continue;
    }
    constexpr std::array<Byte, 16> kAllZero{};
    const Scratch values(kept);
    if (!kernels().resolve(zeros.data(), shape.count, kAllZero.data(),
                           reader.plane(kept, values.data()), kept, plane)) {
      fail_to_decode();
    }
    planes[p] = plane;
  }
  kernels().join(planes.data(), shape, (header & kFloat) != 0, mutable_byte_pointer(block),
                 mutable_byte_pointer(echo));
}

}  // namespace

Layout layout_of(DType dtype) {
  const DTypeInfo& part = info(component(dtype));
  const bool signed_float = part.type_class == DTypeClass::real && part.bits >= 8 &&
                            dtype != DType::float8_e8m0fnu && dtype != DType::float4_e2m1fn_x2;
  return {std::max(1U, part.bits / 8),
          signed_float ? Layout::Content::floats : Layout::Content::integers};
}

bool encode_block(Bytes block, Layout layout, Buffer& out) {
  bool surely_finite = false;
  const std::size_t start = out.size();
  if (block.size() >= kSmallestCodedBlock) {
    const Elements shape{block.size() / layout.width, layout.width};
    Byte* const begin =
        mutable_byte_pointer(out.extend(block.size() + encoding_room(shape.count / 8) + kSlack));
    const Coded coded = encode_planes(byte_pointer(block), shape, layout, begin);
    const std::size_t size = coded.end - begin;
    surely_finite = coded.surely_finite;
    out.resize(start + (size <= block.size() ? size : 0));
  }
  if (out.size() == start) {
    out.extend(1)[0] = std::byte{kStored};
    out.append(block);
  }
  return surely_finite;
}

void decode_block(Bytes coded, MutableBytes block, MutableBytes echo) {
  PlaneReader reader(byte_pointer(coded), byte_pointer(coded) + coded.size());
  const Byte header = *reader.take(1);
  if (header == kStored) {
    std::copy_n(reader.take(block.size()), block.size(), mutable_byte_pointer(block));
    std::ranges::copy(block.first(echo.size()), echo.begin());
  } else {
    decode_planes(reader, header, block, echo);
  }
  reader.finish();
}

}  // namespace ckpt::codec
