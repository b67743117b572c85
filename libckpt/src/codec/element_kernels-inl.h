// The kernels that work on whole elements. kernels.cpp includes this once for each target.
#if defined(CKPT_ELEMENT_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CKPT_ELEMENT_KERNELS_INL
#undef CKPT_ELEMENT_KERNELS_INL
#else
#define CKPT_ELEMENT_KERNELS_INL
#endif

#include "codec/plane_kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ckpt::codec::HWY_NAMESPACE {

// Calls `run` with a zero of the unsigned type that has `width` bytes.
template <class Run>
HWY_INLINE auto with_width(unsigned width, const Run& run) {
  if (width == 1) return run(std::uint8_t{});
  if (width == 2) return run(std::uint16_t{});
  if (width == 4) return run(std::uint32_t{});
  return run(std::uint64_t{});
}

// Elements may lie at any address.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_elements(Tag tag, const Byte* from) {
  return hn::LoadU(tag, reinterpret_cast<const hn::TFromD<Tag>*>(from));
}

template <class Tag>
HWY_INLINE void store_elements(hn::Vec<Tag> values, Tag tag, Byte* to) {
  hn::StoreU(values, tag, reinterpret_cast<hn::TFromD<Tag>*>(to));
}

using WordTag = hn::ScalableTag<std::uint32_t>;
constexpr std::size_t kWordBytes = 4 * hn::MaxLanes(WordTag());

template <std::size_t kWidth>
HWY_INLINE void load_planes(const Byte* elements, ByteVector* planes) {
  if constexpr (kWidth == 1) {
    planes[0] = hn::LoadU(kBytes, elements);
  } else if constexpr (kWidth == 2) {
    hn::LoadInterleaved2(kBytes, elements, planes[0], planes[1]);
  } else if constexpr (kWidth == 4) {
    hn::LoadInterleaved4(kBytes, elements, planes[0], planes[1], planes[2], planes[3]);
  } else {
    HWY_ALIGN Byte halves[2][4 * kLanes];
    for (std::size_t i = 0; i < 4 * kLanes; i += kWordBytes) {
      hn::Vec<WordTag> low, high;
      hn::LoadInterleaved2(WordTag(), reinterpret_cast<const std::uint32_t*>(elements + 2 * i), low,
                           high);
      store_elements(low, WordTag(), halves[0] + i);
      store_elements(high, WordTag(), halves[1] + i);
    }
    load_planes<4>(halves[0], planes);
    load_planes<4>(halves[1], planes + 4);
  }
}

template <std::size_t kWidth>
HWY_INLINE void store_planes(const ByteVector* planes, Byte* elements) {
  if constexpr (kWidth == 1) {
    hn::StoreU(planes[0], kBytes, elements);
  } else if constexpr (kWidth == 2) {
    hn::StoreInterleaved2(planes[0], planes[1], kBytes, elements);
  } else if constexpr (kWidth == 4) {
    hn::StoreInterleaved4(planes[0], planes[1], planes[2], planes[3], kBytes, elements);
  } else {
    HWY_ALIGN Byte halves[2][4 * kLanes];
    store_planes<4>(planes, halves[0]);
    store_planes<4>(planes + 4, halves[1]);
    for (std::size_t i = 0; i < 4 * kLanes; i += kWordBytes) {
      hn::StoreInterleaved2(load_elements(WordTag(), halves[0] + i),
                            load_elements(WordTag(), halves[1] + i), WordTag(),
                            reinterpret_cast<std::uint32_t*>(elements + 2 * i));
    }
  }
}

// The top bit of `top` and the other seven of `rest`.
HWY_INLINE ByteVector splice(ByteVector top, ByteVector rest) {
  const ByteVector bit = hn::Set(kBytes, 0x80);
  return hn::Or(hn::And(bit, top), hn::AndNot(bit, rest));
}

template <std::size_t kWidth>
HWY_INLINE void split_vector(const Byte* elements, bool is_float, Byte* const* planes,
                             std::size_t at) {
  ByteVector parts[kWidth];
  load_planes<kWidth>(elements, parts);
  if (is_float) {
    constexpr std::size_t kNext = kWidth > 1 ? kWidth - 2 : 0;
    const ByteVector top = parts[kWidth - 1], next = parts[kNext];
    parts[kNext] = splice(top, next);
    parts[kWidth - 1] = hn::Or(hn::Add(top, top), hn::ShiftRight<7>(next));
  }
#pragma GCC unroll 8
  for (std::size_t p = 0; p < kWidth; ++p) hn::StoreU(parts[p], kBytes, planes[p] + at);
}

template <std::size_t kWidth>
HWY_INLINE void join_vector(const Byte* const* planes, std::size_t at, bool is_float,
                            Byte* elements) {
  ByteVector parts[kWidth];
#pragma GCC unroll 8
  for (std::size_t p = 0; p < kWidth; ++p) parts[p] = hn::LoadU(kBytes, planes[p] + at);
  if (is_float) {
    constexpr std::size_t kNext = kWidth > 1 ? kWidth - 2 : 0;
    const ByteVector top = parts[kWidth - 1], next = parts[kNext];
    parts[kNext] = splice(hn::ShiftLeft<7>(top), next);
    parts[kWidth - 1] = splice(kWidth > 1 ? next : parts[kNext], hn::ShiftRight<1>(top));
  }
  store_planes<kWidth>(parts, elements);
}

// The hardware's prefetcher starts afresh on each page, of each of these streams.
template <std::size_t kWidth>
HWY_INLINE void prefetch_both(const Byte* elements, const Byte* const* planes, std::size_t at) {
  constexpr std::size_t kElementsAhead = 8192, kPlanesAhead = 512;
  if (at % kCacheLine != 0) return;
#pragma GCC unroll 8
  for (std::size_t p = 0; p < kWidth; ++p) {
    __builtin_prefetch(elements + at * kWidth + kElementsAhead + p * kCacheLine);
    __builtin_prefetch(planes[p] + at + kPlanesAhead);
  }
}

template <std::size_t kWidth>
void split_all(const Byte* elements, std::size_t count, bool is_float, Byte* const* destinations) {
  Byte* planes[kWidth];
  std::memcpy(static_cast<void*>(planes), static_cast<const void*>(destinations), sizeof planes);
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    prefetch_both<kWidth>(elements, planes, i);
    split_vector<kWidth>(elements + i * kWidth, is_float, planes, i);
  }
  if (i == count) return;
  Byte tail[kWidth * kLanes] = {};
  std::memcpy(tail, elements + i * kWidth, (count - i) * kWidth);
  for (std::size_t p = 0; p < kWidth; ++p) planes[p] = tail + p * kLanes;
  split_vector<kWidth>(tail, is_float, planes, 0);
  for (std::size_t p = 0; p < kWidth; ++p) std::memcpy(destinations[p] + i, planes[p], count - i);
}

template <std::size_t kWidth>
void join_all(const Byte* const* sources, std::size_t count, bool is_float, Byte* elements,
              Byte* echo) {
  const Byte* planes[kWidth];
  std::memcpy(static_cast<void*>(planes), static_cast<const void*>(sources), sizeof planes);
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    if (!echo) prefetch_both<kWidth>(elements, planes, i);
    join_vector<kWidth>(planes, i, is_float, elements + i * kWidth);
    if (!echo) continue;
#pragma GCC unroll 8
    for (std::size_t at = i * kWidth; at < (i + kLanes) * kWidth; at += kLanes) {
      hn::Stream(hn::LoadU(kBytes, elements + at), kBytes, echo + at);
    }
  }
  if (echo) hwy::FlushStream();
  if (i == count) return;
  Byte tail[kWidth * kLanes];
  join_vector<kWidth>(planes, i, is_float, tail);
  std::memcpy(elements + i * kWidth, tail, (count - i) * kWidth);
  if (echo) std::memcpy(echo + i * kWidth, tail, (count - i) * kWidth);
}

inline void split(const Byte* elements, Elements shape, bool is_float, Byte* const* planes) {
  with_width(shape.width, [&](auto type) HWY_ATTR {
    split_all<sizeof type>(elements, shape.count, is_float, planes);
  });
}

inline void join(const Byte* const* planes, Elements shape, bool is_float, Byte* elements,
                 Byte* echo) {
  with_width(shape.width, [&](auto type) HWY_ATTR {
    join_all<sizeof type>(planes, shape.count, is_float, elements, echo);
  });
}

// Calls `step(tag, i)` for whole vectors of elements and then for each one that is left.
template <class T, class Step>
HWY_INLINE void for_each_vector(std::size_t count, const Step& step) {
  const hn::ScalableTag<T> whole;
  std::size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) step(whole, i);
  for (; i < count; ++i) step(hn::CappedTag<T, 1>(), i);
}

// All ones where the top bit is set.
template <class Tag>
HWY_INLINE hn::Vec<Tag> sign_mask(Tag tag, hn::Vec<Tag> value) {
  return hn::BitCast(tag, hn::BroadcastSignBit(hn::BitCast(hn::RebindToSigned<Tag>(), value)));
}

// Makes floats count up as signed integers do. It is its own inverse.
template <class Tag>
HWY_INLINE hn::Vec<Tag> ordered(Tag tag, hn::Vec<Tag> value) {
  return hn::Xor(value, hn::ShiftRight<1>(sign_mask(tag, value)));
}

inline void subtract(const Byte* elements, const Byte* predicted, Elements shape, Byte* residuals) {
  with_width(shape.width, [=](auto type) HWY_ATTR {
    for_each_vector<decltype(type)>(shape.count, [=](auto tag, std::size_t i) HWY_ATTR {
      const std::size_t at = i * sizeof type;
      const auto distance = hn::Sub(ordered(tag, load_elements(tag, elements + at)),
                                    ordered(tag, load_elements(tag, predicted + at)));
      store_elements(hn::Xor(hn::Add(distance, distance), sign_mask(tag, distance)), tag,
                     residuals + at);
    });
  });
}

inline void add(const Byte* residuals, const Byte* predicted, Elements shape, Byte* elements) {
  with_width(shape.width, [=](auto type) HWY_ATTR {
    for_each_vector<decltype(type)>(shape.count, [=](auto tag, std::size_t i) HWY_ATTR {
      const std::size_t at = i * sizeof type;
      const auto residual = load_elements(tag, residuals + at);
      const auto negative = hn::Sub(hn::Zero(tag), hn::And(residual, hn::Set(tag, 1)));
      const auto sum = hn::Add(ordered(tag, load_elements(tag, predicted + at)),
                               hn::Xor(hn::ShiftRight<1>(residual), negative));
      store_elements(ordered(tag, sum), tag, elements + at);
    });
  });
}

inline void widen(const Byte* halves, std::size_t count, bool is_float16, Byte* singles) {
  for_each_vector<std::uint32_t>(count, [=](auto tag, std::size_t i) HWY_ATTR {
    const hn::Rebind<std::uint16_t, decltype(tag)> half_tag;
    auto value = hn::ShiftLeft<16>(hn::PromoteTo(tag, load_elements(half_tag, halves + 2 * i)));
    if (is_float16) {
      // Not the CPU's own conversion, since CPUs differ in what they make of a NaN.
      const hn::RebindToSigned<decltype(tag)> integers;
      const hn::RebindToFloat<decltype(tag)> floats;
      const auto sign = hn::Set(tag, 0x80000000);
      const auto magnitude = hn::BitCast(integers, hn::ShiftRight<3>(hn::AndNot(sign, value)));
      const auto subnormal = hn::Mul(hn::ConvertTo(floats, magnitude), hn::Set(floats, 0x1p-37F));
      const auto exact = hn::IfThenElse(hn::Lt(magnitude, hn::Set(integers, 1 << 23)),
                                        hn::BitCast(integers, subnormal),
                                        hn::Add(magnitude, hn::Set(integers, (127 - 15) << 23)));
      value = hn::Or(hn::And(sign, value), hn::BitCast(tag, exact));
    }
    store_elements(value, tag, singles + 4 * i);
  });
}

template <class T>
T largest_of(const Byte* elements, std::size_t count, T flip, T mask) {
  const hn::ScalableTag<T> tag;
  constexpr std::size_t kCount = hn::MaxLanes(tag);
  constexpr std::size_t kChains = 4;
  hn::Vec<decltype(tag)> most[kChains];
  for (auto& chain : most) chain = hn::Zero(tag);
  std::size_t i = 0;
  for (; i + kChains * kCount <= count; i += kChains * kCount) {
#pragma GCC unroll 4
    for (std::size_t c = 0; c < kChains; ++c) {
      const auto value = load_elements(tag, elements + (i + c * kCount) * sizeof(T));
      most[c] = hn::Max(most[c], hn::And(hn::Xor(value, hn::Set(tag, flip)), hn::Set(tag, mask)));
    }
  }
  T result = 0;
  if (i > 0) {
    HWY_ALIGN T lanes[kCount];
    hn::Store(hn::Max(hn::Max(most[0], most[1]), hn::Max(most[2], most[3])), tag, lanes);
    for (const T lane : lanes) result = HWY_MAX(result, lane);
  }
  for (; i < count; ++i) {
    T value;
    std::memcpy(&value, elements + i * sizeof(T), sizeof(T));
    result = HWY_MAX(result, static_cast<T>((value ^ flip) & mask));
  }
  return result;
}

inline std::uint64_t largest(const Byte* elements, Elements shape, std::uint64_t flip,
                             std::uint64_t mask) {
  return with_width(shape.width, [&](auto type) HWY_ATTR -> std::uint64_t {
    return largest_of<decltype(type)>(elements, shape.count, flip, mask);
  });
}

}  // namespace ckpt::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
