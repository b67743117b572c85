#include "formats/pickle/text.h"

#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "core/text.h"

namespace ckpt::formats::pickle {

bool is_python_text(std::string_view text) {
  int pending = 0;
  for (const unsigned char byte : text) {
    const int ones = std::countl_one(byte);
    if ((ones == 1) != (pending > 0) || byte == 0xc0 || byte == 0xc1 || byte > 0xf4) return false;
    pending = ones == 1 ? pending - 1 : std::max(ones - 1, 0);
  }
  return pending == 0;
}

std::string latin1_to_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size() + bytes.size() / 2);
  for (const unsigned char byte : bytes) {
    if (byte >= 0x80) text += static_cast<char>(0xc0 | byte >> 6);
    text += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
  }
  return text;
}

// Array data is as often above 0x7f as below, so this does not branch on it.
std::optional<std::string> utf8_to_latin1(std::string_view text) {
  std::string bytes(text.size(), '\0');
  std::size_t size = 0;
  unsigned previous = 0;
  bool too_high = false;
  for (const unsigned char byte : text) {
    const unsigned after_c3 = previous == 0xc3 ? 0x40 : 0;
    bytes[size] = static_cast<char>(byte | after_c3);
    size += byte < 0xc0 ? 1 : 0;
    too_high |= byte > 0xc3;
    previous = byte;
  }
  if (too_high) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

Node parse_decimal(std::string_view digits) {
  if (digits == "00" || digits == "01") return digits == "01";
  if (digits.ends_with('L')) digits.remove_suffix(1);
  const std::optional<Node> integer = parse_integer(digits);
  if (!integer) fail(ErrorKind::corrupt, "its pickle holds a malformed number");
  return *integer;
}

}  // namespace ckpt::formats::pickle
