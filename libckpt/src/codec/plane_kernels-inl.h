// The kernels that work on arrays of single bytes. kernels.cpp includes this once for each target.
#if defined(CKPT_PLANE_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CKPT_PLANE_KERNELS_INL
#undef CKPT_PLANE_KERNELS_INL
#else
#define CKPT_PLANE_KERNELS_INL
#endif

HWY_BEFORE_NAMESPACE();
namespace ckpt::codec::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::ScalableTag<Byte>;
using ByteVector = hn::Vec<ByteTag>;
using ByteMask = hn::Mask<ByteTag>;
constexpr ByteTag kBytes;
constexpr std::size_t kLanes = hn::MaxLanes(kBytes);

// squeeze() appends the chosen lanes to `out`. spread() fills the chosen lanes, which are zero in
// `others`, from `in`. Both advance their pointer by the number of lanes chosen.
#if HWY_TARGET == HWY_AVX3_DL

// Highway has only the zeroing forms, which on Zen wait for their destination's old value.
HWY_INLINE void squeeze(ByteVector values, ByteMask chosen, Byte*& out) {
  _mm512_storeu_si512(out, _mm512_mask_compress_epi8(values.raw, chosen.raw, values.raw));
  out += hn::CountTrue(kBytes, chosen);
}

HWY_INLINE ByteVector spread(ByteVector others, ByteMask chosen, const Byte*& in) {
  const ByteVector dense = hn::LoadU(kBytes, in);
  in += hn::CountTrue(kBytes, chosen);
  return ByteVector{_mm512_mask_expand_epi8(others.raw, chosen.raw, dense.raw)};
}

#elif HWY_TARGET == HWY_SCALAR

HWY_INLINE void squeeze(ByteVector values, ByteMask chosen, Byte*& out) {
  *out = hn::GetLane(values);
  out += hn::CountTrue(kBytes, chosen);
}

HWY_INLINE ByteVector spread(ByteVector others, ByteMask chosen, const Byte*& in) {
  return hn::AllTrue(kBytes, chosen) ? hn::Set(kBytes, *in++) : others;
}

#else

// For each mask of eight lanes, the shuffles that squeeze and spread them.
struct Shuffles {
  std::array<std::array<Byte, 8>, 256> squeeze{}, spread{};
};

constexpr Shuffles kShuffles = [] {
  Shuffles shuffles;
  for (unsigned mask = 0; mask < 256; ++mask) {
    Byte rank = 0;
    for (Byte lane = 0; lane < 8; ++lane) {
      const bool chosen = (mask >> lane & 1) != 0;
      shuffles.spread[mask][lane] = chosen ? rank : 0x80;
      if (chosen) shuffles.squeeze[mask][rank++] = lane;
    }
  }
  return shuffles;
}();

HWY_INLINE std::uint64_t mask_bits(ByteMask mask) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(kBytes, mask, reinterpret_cast<Byte*>(&bits));
  return bits;
}

HWY_INLINE void squeeze(ByteVector values, ByteMask chosen, Byte*& out) {
  const hn::FixedTag<Byte, 8> eight;
  HWY_ALIGN Byte lanes[kLanes];
  hn::Store(values, kBytes, lanes);
  const std::uint64_t bits = mask_bits(chosen);
#pragma GCC unroll 4
  for (std::size_t lane = 0; lane < kLanes; lane += 8) {
    const Byte mask = bits >> lane;
    const auto order = hn::LoadU(eight, kShuffles.squeeze[mask].data());
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(eight, lanes + lane), order), eight, out);
    out += std::popcount(mask);
  }
}

// One byte shuffle reaches 16 lanes; `bits` is their mask.
HWY_INLINE auto spread_order(std::uint16_t bits) {
  const hn::FixedTag<Byte, 8> eight;
  const Byte low = bits, high = bits >> 8;
  const auto upper =
      hn::Add(hn::LoadU(eight, kShuffles.spread[high].data()), hn::Set(eight, std::popcount(low)));
  return hn::Combine(hn::Full128<Byte>(), upper, hn::LoadU(eight, kShuffles.spread[low].data()));
}

HWY_INLINE auto spread_sixteen(std::uint16_t bits, const Byte*& in) {
  const auto dense = hn::LoadU(hn::Full128<Byte>(), in);
  in += std::popcount(bits);
  return hn::TableLookupBytesOr0(dense, spread_order(bits));
}

HWY_INLINE ByteVector spread(ByteVector others, ByteMask chosen, const Byte*& in) {
  const std::uint64_t bits = mask_bits(chosen);
  const auto lower = spread_sixteen(bits, in);
#if HWY_MAX_BYTES == 16
  return hn::Or(others, lower);
#else
  return hn::Or(others, hn::Combine(kBytes, spread_sixteen(bits >> 16, in), lower));
#endif
}

#endif

HWY_INLINE ByteVector look_up(const Byte* table, ByteVector codes) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(kBytes, table[hn::GetLane(codes)]);
#else
  return hn::TableLookupBytes(hn::LoadDup128(kBytes, table), codes);
#endif
}

// Value i goes to byte i % stride, so that packing shifts whole vectors of any width.
template <unsigned kBits>
void pack_bits(const Byte* values, std::size_t count, unsigned shift, Byte* packed) {
  constexpr unsigned kPerByte = 8 / kBits;
  const std::size_t stride = (count + kPerByte - 1) / kPerByte;
  const ByteVector mask = hn::Set(kBytes, (1U << kBits) - 1);
  for (std::size_t i = 0; i < stride; i += kLanes) {
    ByteVector byte = hn::Zero(kBytes);
#pragma GCC unroll 8
    for (unsigned slot = 0; slot < kPerByte; ++slot) {
      ByteVector part = hn::LoadU(kBytes, values + slot * stride + i);
      if (shift != 0) part = hn::ShiftRightSame(part, shift);
      byte = hn::Or(byte, hn::ShiftLeftSame(hn::And(part, mask), slot * kBits));
    }
    hn::StoreU(byte, kBytes, packed + i);
  }
  for (std::size_t i = count; i < stride * kPerByte; ++i) {
    packed[i % stride] &= ~(((1U << kBits) - 1) << (i / stride * kBits));
  }
}

inline void pack(const Byte* values, std::size_t count, unsigned shift, unsigned bits,
                 Byte* packed) {
  if (bits == 1) pack_bits<1>(values, count, shift, packed);
  if (bits == 2) pack_bits<2>(values, count, shift, packed);
  if (bits == 4) pack_bits<4>(values, count, shift, packed);
}

inline void unpack(const Byte* packed, std::size_t count, unsigned shift, unsigned bits, bool merge,
                   Byte* values) {
  const std::size_t stride = (count * bits + 7) / 8;
  const ByteVector mask = hn::Set(kBytes, (1U << bits) - 1);
  for (unsigned position = 0; position < 8; position += bits, values += stride) {
    for (std::size_t i = 0; i < stride; i += kLanes) {
      ByteVector part = hn::And(hn::ShiftRightSame(hn::LoadU(kBytes, packed + i), position), mask);
      if (shift != 0) part = hn::ShiftLeftSame(part, shift);
      if (merge) {
        if (stride - i < kLanes) part = hn::IfThenElseZero(hn::FirstN(kBytes, stride - i), part);
        part = hn::Or(part, hn::LoadU(kBytes, values + i));
      }
      hn::StoreU(part, kBytes, values + i);
    }
  }
}

inline void shift_right(const Byte* values, std::size_t count, unsigned bits, Byte* out) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::ShiftRightSame(hn::LoadU(kBytes, values + i), bits), kBytes, out + i);
  }
}

inline void merge_high(const Byte* high, std::size_t count, unsigned bits, Byte* values) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    const ByteVector upper = hn::ShiftLeftSame(hn::LoadU(kBytes, high + i), bits);
    hn::StoreU(hn::Or(hn::LoadU(kBytes, values + i), upper), kBytes, values + i);
  }
}

// Which lanes of the vector at `i` have the code 0, of `count` in all.
HWY_INLINE ByteMask escaping(ByteVector codes, std::size_t i, std::size_t count) {
  const ByteMask zero = hn::Eq(codes, hn::Zero(kBytes));
  return HWY_LIKELY(count - i >= kLanes) ? zero : hn::And(zero, hn::FirstN(kBytes, count - i));
}

template <unsigned kSymbols>
std::size_t classify_among(const Byte* values, std::size_t count, const Byte* symbols, Byte* codes,
                           Byte* escapes) {
  ByteVector wanted[kSymbols];
  for (unsigned s = 0; s < kSymbols; ++s) wanted[s] = hn::Set(kBytes, symbols[s]);
  Byte* out = escapes;
  for (std::size_t i = 0; i < count; i += kLanes) {
    const ByteVector value = hn::LoadU(kBytes, values + i);
    ByteVector code = hn::Zero(kBytes);
#pragma GCC unroll 7
    for (unsigned s = 0; s < kSymbols; ++s) {
      code = hn::Or(code, hn::IfThenElseZero(hn::Eq(value, wanted[s]), hn::Set(kBytes, s + 1)));
    }
    hn::StoreU(code, kBytes, codes + i);
    squeeze(value, escaping(code, i, count), out);
  }
  return out - escapes;
}

inline std::size_t classify(const Byte* values, std::size_t count, const Byte* symbols,
                            unsigned bits, Byte* codes, Byte* escapes) {
  if (bits == 1) return classify_among<1>(values, count, symbols, codes, escapes);
  if (bits == 2) return classify_among<3>(values, count, symbols, codes, escapes);
  return classify_among<7>(values, count, symbols, codes, escapes);
}

inline bool resolve(const Byte* codes, std::size_t count, const Byte* table, const Byte* escapes,
                    std::size_t escape_count, Byte* values) {
  // A local copy is known not to change, so it stays in a register.
  alignas(16) Byte symbols[16];
  std::memcpy(symbols, table, sizeof symbols);
  const Byte* const end = escapes + escape_count;
  for (std::size_t i = 0; i < count; i += kLanes) {
    const ByteVector code = hn::LoadU(kBytes, codes + i);
    hn::StoreU(spread(look_up(symbols, code), escaping(code, i, count), escapes), kBytes,
               values + i);
    if (HWY_UNLIKELY(escapes > end)) return false;
  }
  return escapes == end;
}

inline void mark_zeros(const Byte* const* planes, Elements shape, Byte* codes) {
  for (std::size_t i = 0; i < shape.count; i += kLanes) {
    ByteVector any = hn::Zero(kBytes);
    for (unsigned p = 0; p < shape.width; ++p) any = hn::Or(any, hn::LoadU(kBytes, planes[p] + i));
    hn::StoreU(hn::IfThenElseZero(hn::Eq(any, hn::Zero(kBytes)), hn::Set(kBytes, 1)), kBytes,
               codes + i);
  }
}

inline std::size_t compact(const Byte* values, const Byte* codes, std::size_t count, Byte* kept) {
  Byte* out = kept;
  for (std::size_t i = 0; i < count; i += kLanes) {
    squeeze(hn::LoadU(kBytes, values + i), escaping(hn::LoadU(kBytes, codes + i), i, count), out);
  }
  return out - kept;
}

}  // namespace ckpt::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
