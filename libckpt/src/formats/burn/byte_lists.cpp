#include "formats/burn/byte_lists.h"

#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "formats/burn/byte_lists.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckpt::formats::burn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kBlock = 64;

// A bit for each character of a block.
struct Classes {
  std::uint64_t commas = 0, digits = 0, spaces = 0;
};

Classes classify(const char* block) {
  const hn::CappedTag<std::int8_t, kBlock> tag;
  Classes classes;
  for (std::size_t at = 0; at < kBlock; at += hn::Lanes(tag)) {
    const auto bits = [&](auto mask) HWY_ATTR {
      std::uint64_t stored = 0;
      hn::StoreMaskBits(tag, mask, reinterpret_cast<std::uint8_t*>(&stored));
      return stored << at;
    };
    const auto text = hn::LoadU(tag, reinterpret_cast<const std::int8_t*>(block + at));
    classes.commas |= bits(hn::Eq(text, hn::Set(tag, ',')));
    classes.digits |=
        bits(hn::And(hn::Gt(text, hn::Set(tag, '0' - 1)), hn::Lt(text, hn::Set(tag, '9' + 1))));
    classes.spaces |=
        bits(hn::Or(hn::Eq(text, hn::Set(tag, ' ')), hn::Eq(text, hn::Set(tag, '\n'))));
  }
  return classes;
}

// The commas that end a number, up to the first character that is out of place. The block starts
// with a comma.
std::uint64_t ends_of_numbers(const Classes& block) {
  const auto [commas, digits, spaces] = block;
  const std::uint64_t ends = commas & ~std::uint64_t{1};
  const std::uint64_t wrong = ~(commas | digits | spaces) | (ends & ~(digits << 1)) |
                              (spaces & digits << 1) |
                              (digits & digits << 1 & digits << 2 & digits << 3);
  return ends & (wrong - 1) & ~wrong;
}

// The value of the digits before `end`. Four characters before it must be readable.
unsigned number_before(const char* end) {
  const auto word = load<std::uint32_t>(end - 4);
  // Only digits have bit 4, of the characters that ends_of_numbers() lets through.
  const unsigned tens = word >> 20 & 1, hundreds = word >> 12 & tens;
  return (word >> 24 & 15) + (word >> 16 & 15) * 10 * tens + (word >> 8 & 15) * 100 * hundreds;
}

ParsedBytes parse_blocks(std::string_view text, MutableBytes out) {
  ParsedBytes done;
  if (!text.starts_with(',')) return done;
  // The first block is copied so that there is something to read before it.
  std::array<char, 4 + kBlock> first{};
  text.copy(first.data() + 4, kBlock);
  const char* block = first.data() + 4;
  while (done.produced + kBlock / 2 <= out.size()) {
    const std::size_t start = done.consumed;
    std::uint64_t ends = ends_of_numbers(classify(block));
    for (; ends != 0; ends &= ends - 1) {
      const int end = std::countr_zero(ends);
      const unsigned value = number_before(block + end);
      if (value > 255) return done;
      out[done.produced++] = static_cast<std::byte>(value);
      done.consumed = start + end;
    }
    if (done.consumed == start || done.consumed + kBlock > text.size()) break;
    block = text.data() + done.consumed;
  }
  return done;
}

}  // namespace
}  // namespace ckpt::formats::burn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt::formats::burn {
namespace {

HWY_EXPORT(parse_blocks);

struct Spelling {
  std::array<char, 4> text{','};
  std::uint32_t size = 1;
};

constexpr auto kSpellings = [] {
  std::array<Spelling, 256> spellings;
  for (unsigned value = 0; value < spellings.size(); ++value) {
    auto& [text, size] = spellings[value];
    for (const unsigned unit : {100, 10, 1}) {
      if (value >= unit || unit == 1) text[size++] = static_cast<char>('0' + value / unit % 10);
    }
  }
  return spellings;
}();

}  // namespace

void spell_byte_list(Bytes bytes, bool starts_list, Buffer& out) {
  if (bytes.empty()) return;
  if (starts_list) {
    out.append(bytes_of(std::to_string(std::to_integer<unsigned>(bytes.front()))));
    bytes = bytes.subspan(1);
  }
  std::byte* end = out.extend(bytes.size() * sizeof(Spelling::text)).data();
  for (const std::byte byte : bytes) {
    const Spelling& spelling = kSpellings[std::to_integer<std::size_t>(byte)];
    store(end, spelling.text);
    end += spelling.size;
  }
  out.resize(end - out.data());
}

ParsedBytes parse_byte_list(std::string_view text, MutableBytes out) {
  return HWY_DYNAMIC_DISPATCH(parse_blocks)(text, out);
}

}  // namespace ckpt::formats::burn
#endif
