#include "core/text.h"

#include <fmt/ranges.h>

namespace ckpt {

std::optional<Node> parse_integer(std::string_view text) {
  const int sign = text.starts_with('-') ? -1 : 1;
  if (sign < 0) text.remove_prefix(1);
  if (text.empty() || text.find_first_not_of("0123456789") != text.npos) return std::nullopt;
  std::string bytes(text.size() / 2 + 2, '\0');
  for (const char digit : text) {
    int carry = sign * (digit - '0');
    for (char& byte : bytes) {
      carry += 10 * static_cast<unsigned char>(byte);
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return Node::big_integer(std::move(bytes));
}

std::string some_of(std::span<const std::string> names) {
  constexpr std::size_t kShown = 5;
  if (names.size() <= kShown) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.first(kShown), ", "), names.size() - kShown);
}

}  // namespace ckpt
