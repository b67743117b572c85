#pragma once

#include <string_view>

namespace ckpt {

// Editors on Windows start UTF-8 text with one.
inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace ckpt
