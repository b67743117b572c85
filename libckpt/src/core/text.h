#pragma once

#include <ckpt/tree.h>

#include <charconv>
#include <optional>
#include <string_view>

namespace ckpt {

// Editors on Windows start UTF-8 text with one.
inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

// Nothing unless all of `text` is such a number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The same for an integer of any size. It takes quadratic time.
std::optional<Node> parse_integer(std::string_view text);

// "a, b, c, d, e and 7 more"
std::string some_of(std::span<const std::string> names);

}  // namespace ckpt
