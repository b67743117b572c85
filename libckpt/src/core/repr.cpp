#include <ckpt/tree.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/bytes.h"

namespace ckpt {
namespace {

// Decimal conversion takes quadratic time.
constexpr std::size_t kLongestSpelledInteger = 1024;

std::string decimal(std::string bytes) {
  if (bytes.size() > kLongestSpelledInteger) return fmt::format("<{}-byte integer>", bytes.size());
  const bool negative = (bytes.back() & 0x80) != 0;
  if (negative) {
    unsigned carry = 1;
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(~byte);
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  std::string digits;
  while (!bytes.empty()) {
    unsigned remainder = 0;
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
      remainder = remainder << 8 | static_cast<unsigned char>(*byte);
      *byte = static_cast<char>(remainder / 10);
      remainder %= 10;
    }
    digits += static_cast<char>('0' + remainder);
    while (!bytes.empty() && bytes.back() == 0) bytes.pop_back();
  }
  if (negative) digits += '-';
  std::ranges::reverse(digits);
  return digits;
}

class Renderer {
 public:
  explicit Renderer(std::size_t width) : width_(width) {}

  std::string render(const Node& node) && {
    add(node);
    if (!full()) return std::move(out_);
    std::size_t end = width_;
    while (end > 0 && (out_[end] & 0xc0) == 0x80) --end;
    return out_.substr(0, end) + "...";
  }

 private:
  bool full() const { return out_.size() > width_; }

  void add(const Node& node) {
    if (full()) return;
    switch (node.kind()) {
      case Kind::null: out_ += "None"; break;
      case Kind::boolean: out_ += node.as_bool() ? "True" : "False"; break;
      case Kind::integer: out_ += fmt::to_string(node.as_integer()); break;
      case Kind::big_integer: out_ += decimal(node.as_bytes()); break;
      case Kind::real: add_real(node.as_real()); break;
      case Kind::text: out_ += fmt::format("'{}'", node.as_text().substr(0, width_)); break;
      case Kind::bytes:
        out_ += fmt::format("b'{}'", printable(node.as_bytes().substr(0, width_)));
        break;
      case Kind::list: add_items('[', node.items(), "]"); break;
      case Kind::tuple: add_items('(', node.items(), node.items().size() == 1 ? ",)" : ")"); break;
      case Kind::set: add_items('{', node.items(), "}"); break;
      case Kind::map: add_map(node.map()); break;
      case Kind::object: add_object(node.object()); break;
      case Kind::tensor:
        out_ +=
            fmt::format("{}[{}]", name(node.tensor().dtype), fmt::join(node.tensor().shape, ", "));
        break;
      case Kind::cycle: out_ += "<cycle>"; break;
    }
  }

  void add_real(double value) {
    const std::string shortest = fmt::format("{}", value);
    out_ += shortest;
    if (shortest.find_first_not_of("-0123456789") == std::string::npos) out_ += ".0";
  }

  void add_items(char open, const std::vector<Node>& items, std::string_view close) {
    out_ += open;
    for (std::size_t i = 0; i < items.size() && !full(); ++i) {
      if (i > 0) out_ += ", ";
      add(items[i]);
    }
    out_ += close;
  }

  void add_map(const Map& map) {
    out_ += '{';
    for (auto entry = map.begin(); entry != map.end() && !full(); ++entry) {
      if (entry != map.begin()) out_ += ", ";
      add(entry->key);
      out_ += ": ";
      add(entry->value);
    }
    out_ += '}';
  }

  void add_object(const Object& object) {
    if (object.callable.is(Kind::null)) {
      out_ += object.module + '.' + object.name;
    } else {
      add_items('(', {object.callable}, ")");
    }
    if (object.arguments.has_items()) add_items('(', object.arguments.items(), ")");
    if (!object.items.empty()) add_items('[', object.items, "]");
    if (!object.state.is(Kind::null)) {
      out_ += ' ';
      add(object.state);
    }
  }

  std::size_t width_;
  std::string out_;
};

}  // namespace

std::string repr(const Node& node, std::size_t width) { return Renderer(width).render(node); }

}  // namespace ckpt
