#include "formats/numpy/literal.h"

#include <charconv>
#include <utility>

#include "core/fail.h"
#include "core/graph.h"

namespace ckpt::formats::numpy {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Node whole() {
    Node node = value(0);
    skip_space();
    if (!rest_.empty()) unexpected();
    return node;
  }

 private:
  [[noreturn]] void unexpected() const {
    fail(ErrorKind::mismatch, "unexpected text \"{}\"", rest_.substr(0, 16));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \n"))); }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  template <class Item>
  void each_until(std::string_view close, const Item& item) {
    while (!take(close)) {
      item();
      if (!take(",") && !rest_.starts_with(close)) unexpected();
    }
  }

  Node value(std::size_t depth) {
    require_depth(depth);
    if (take("True")) return true;
    if (take("False")) return false;
    if (take("'") || take("u'")) return string('\'');
    if (take("\"")) return string('"');
    if (take("(")) return Node::tuple(items(")", depth));
    if (take("[")) return Node::list(items("]", depth));
    return take("{") ? dict(depth) : count();
  }

  std::vector<Node> items(std::string_view close, std::size_t depth) {
    std::vector<Node> all;
    each_until(close, [&] { all.push_back(value(depth + 1)); });
    return all;
  }

  Node dict(std::size_t depth) {
    Map map;
    each_until("}", [&] {
      Node key = value(depth + 1);
      if (!take(":")) unexpected();
      map.set(std::move(key), value(depth + 1));
    });
    return map;
  }

  Node string(char quote) {
    std::string text;
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      if (rest_[i] == quote) {
        rest_.remove_prefix(i + 1);
        return text;
      }
      const std::string_view next = rest_.substr(i + 1, 1);
      // Other escapes stay as they are spelled.
      if (rest_[i] == '\\' && (next == "\\" || next == "'" || next == "\"")) ++i;
      text += rest_[i];
    }
    unexpected();
  }

  Node count() {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) unexpected();
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2
    return number;
  }

  std::string_view rest_;
};

}  // namespace

Node parse_literal(std::string_view text) { return Parser(text).whole(); }

std::string to_literal(const Node& node) {
  std::string out;
  if (node.is(Kind::text)) {
    for (const char letter : node.as_text()) {
      if (letter == '\\' || letter == '\'') out += '\\';
      out += letter;
    }
    return '\'' + out + '\'';
  }
  if (!node.has_items()) return repr(node);
  const char* separator = "";
  for (const Node& item : node.items()) {
    out.append(std::exchange(separator, ", ")).append(to_literal(item));
  }
  if (node.is(Kind::list)) return '[' + out + ']';
  return '(' + out + (node.items().size() == 1 ? ",)" : ")");
}

}  // namespace ckpt::formats::numpy
