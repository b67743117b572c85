#include "formats/pickle/scanner.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::formats::pickle {
namespace {

// The window starts small, since tensor data may follow a short pickle.
constexpr std::size_t kFirstWindow = 1 << 10, kLargestWindow = 64 << 10;
// Lines hold names and decimal numbers, of which Python too takes at most 4300 digits.
constexpr std::size_t kLongestLine = 4400;

[[noreturn]] void fail_truncated() {
  fail(ErrorKind::corrupt, "is truncated: its pickle has no end");
}

}  // namespace

Instruction Scanner::next() {
  const auto op = static_cast<Op>(next_byte());
  // clang-format off
  switch (op) {
    case Op::protocol: case Op::put1: case Op::get1: case Op::unsigned1:
      return {op, next_byte()};
    case Op::unsigned2:
      return {op, next_number(2)};
    case Op::put4: case Op::get4: case Op::signed4:
      return {op, next_number(4)};
    case Op::frame: case Op::real:
      return {op, next_number(8)};
    case Op::long1: case Op::text1: case Op::old_string1: case Op::bytes1:
      return with_payload(op, 1);
    case Op::long4: case Op::text4: case Op::old_string4: case Op::bytes4:
      return with_payload(op, 4);
    case Op::text8: case Op::bytes8: case Op::bytearray8:
      return with_payload(op, 8);
    case Op::decimal: case Op::long_decimal:
      return with_lines(op, 1);
    case Op::global:
      return with_lines(op, 2);
    case Op::stop: case Op::mark: case Op::pop: case Op::pop_mark: case Op::duplicate:
    case Op::memoize: case Op::none: case Op::yes: case Op::no:
    case Op::empty_tuple: case Op::single: case Op::pair: case Op::triple: case Op::tuple:
    case Op::empty_list: case Op::list: case Op::append: case Op::append_many:
    case Op::empty_dict: case Op::dict: case Op::set_item: case Op::set_items:
    case Op::empty_set: case Op::add_items: case Op::frozenset:
    case Op::stack_global: case Op::reduce: case Op::build: case Op::persistent:
    case Op::new_object: case Op::new_object_with_keywords: case Op::old_object:
      return {op};
  }
  // clang-format on
  fail(ErrorKind::corrupt, "byte {} of its pickle, {:#04x}, is no instruction of protocols 1 to 5",
       position() - 1, static_cast<unsigned>(op));
}

std::string Scanner::payload(const Instruction& instruction) const {
  const auto [op, size, offset] = instruction;
  if (offset >= window_offset_ && offset + size <= window_offset_ + window_.size()) {
    return window_.substr(offset - window_offset_, size);
  }
  std::string bytes(size, '\0');
  source_.read(offset, mutable_bytes_of(bytes));
  return bytes;
}

std::uint64_t Scanner::next_number(std::size_t width) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < width; ++i) number |= std::uint64_t{next_byte()} << 8 * i;
  return number;
}

Instruction Scanner::with_payload(Op op, std::size_t length_width) {
  const std::uint64_t length = next_number(length_width);
  const std::uint64_t offset = position();
  if (length > source_.size() - offset) fail_truncated();
  cursor_ += length;
  return {op, length, offset};
}

Instruction Scanner::with_lines(Op op, int count) {
  const std::uint64_t offset = position();
  while (count > 0) {
    if (next_byte() == '\n') --count;
    if (position() - offset > kLongestLine) {
      fail(ErrorKind::corrupt, "the line at byte {} of its pickle has no end", offset);
    }
  }
  return {op, position() - offset - 1, offset};
}

void Scanner::refill() {
  window_offset_ = position();
  cursor_ = 0;
  if (window_offset_ >= source_.size()) fail_truncated();
  const std::size_t wanted = std::clamp(2 * window_.size(), kFirstWindow, kLargestWindow);
  window_.resize(std::min<std::uint64_t>(wanted, source_.size() - window_offset_));
  source_.read(window_offset_, mutable_bytes_of(window_));
}

}  // namespace ckpt::formats::pickle
