#include <ckpt/error.h>
#include <fmt/core.h>

#include <array>
#include <bit>
#include <utility>

namespace ckpt {
namespace {

struct CodePoint {
  std::uint32_t value = 0;
  std::size_t length = 0;  // 0 if the text does not start with UTF-8.
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > text.size()) return {};
  std::uint32_t value = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    value = value << 6 | (next & 0x3f);
  }
  constexpr std::array<std::uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xd800 && value <= 0xdfff;
  if (value < kSmallest[length] || value > 0x10ffff || surrogate) return {};
  return {value, length};
}

// Line separators and the marks that reorder the text around them count too.
bool is_control(std::uint32_t value) {
  return value < 0x20 || (value >= 0x7f && value < 0xa0) || (value >= 0x2028 && value <= 0x202e) ||
         (value >= 0x2066 && value <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const auto [value, length] = first_code_point(text);
    if (length > 0 && !is_control(value)) {
      out += text.substr(0, length);
    } else if (length > 1) {
      out += fmt::format("\\u{:04x}", value);
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return out;
}

Error::Error(ErrorKind kind, std::string cause, int system_code)
    : kind_(kind), system_code_(system_code), cause_(std::move(cause)) {
  compose();
}

Error Error::in_file(std::string_view file) const {
  Error named = *this;
  if (file_.empty()) named.file_ = file;
  named.compose();
  return named;
}

Error Error::at_path(std::string_view path) const {
  Error named = *this;
  if (path_.empty()) named.path_ = path;
  named.compose();
  return named;
}

void Error::compose() {
  const auto label = [](const std::string& name) { return name.empty() ? name : name + ": "; };
  message_ = printable(label(file_) + label(path_) + cause_);
}

}  // namespace ckpt
