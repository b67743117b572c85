#include <ckpt/json.h>
#include <simdjson.h>

#include <limits>

#include "core/fail.h"
#include "core/text.h"

namespace ckpt {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr auto kPythonConstants = std::to_array<std::pair<std::string_view, double>>(
    {{"NaN", std::numeric_limits<double>::quiet_NaN()},
     {"Infinity", kInfinity},
     {"-Infinity", -kInfinity}});

// Python's own limit on the digits of an integer.
constexpr std::size_t kLongestInteger = 4300;

// The value of a word that Python writes and simdjson refuses.
std::optional<Node> python_value(std::string_view word) {
  for (const auto& [name, value] : kPythonConstants) {
    if (word == name) return value;
  }
  const bool may_be_big = word.size() > 18 && word.size() <= kLongestInteger + 1;
  return may_be_big ? parse_integer(word) : std::nullopt;
}

// Such words pass through simdjson as strings that start with NUL.
std::string quote_python_words(std::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    const std::size_t length =
        in_string ? (text[0] == '\\' ? 2 : 1)
                  : std::max<std::size_t>(text.find_first_of("\",:[]{} \t\r\n"), 1);
    const std::string_view piece = text.substr(0, length);
    out += !in_string && python_value(piece) ? fmt::format(R"("\u0000{}")", piece)
                                             : std::string(piece);
    if (piece == "\"") in_string = !in_string;
    text.remove_prefix(piece.size());
  }
  return out;
}

Node text_node(std::string_view text, bool has_words) {
  const bool is_quoted = has_words && text.starts_with('\0');
  return (is_quoted ? python_value(text.substr(1)) : std::nullopt).value_or(text);
}

Node to_node(simdjson::dom::element element, bool has_words) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::ARRAY: {
      std::vector<Node> items;
      for (const auto item : simdjson::dom::array(element)) {
        items.push_back(to_node(item, has_words));
      }
      return Node::list(std::move(items));
    }
    case Type::OBJECT: {
      Map map;
      for (const auto entry : simdjson::dom::object(element)) {
        map.set(entry.key, to_node(entry.value, has_words));
      }
      return map;
    }
    case Type::INT64: return element.get_int64().value();
    case Type::UINT64: return element.get_uint64().value();
    case Type::DOUBLE: return element.get_double().value();
    case Type::STRING: return text_node(element.get_string().value(), has_words);
    case Type::BOOL: return element.get_bool().value();
    default: return {};
  }
}

}  // namespace

Node parse_json(std::string_view text) {
  text = without_byte_order_mark(text);
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (parser.parse(text.data(), text.size()).get(root) == simdjson::SUCCESS) {
    return to_node(root, false);
  }
  const std::string quoted = quote_python_words(text);
  if (const auto error = parser.parse(quoted.data(), quoted.size()).get(root)) {
    const bool past_limit = error == simdjson::DEPTH_ERROR || error == simdjson::CAPACITY ||
                            error == simdjson::MEMALLOC;
    // Half a surrogate pair, which Python writes for a file name that is not UTF-8, is no damage.
    const ErrorKind kind =
        error == simdjson::STRING_ERROR ? ErrorKind::unsupported : ErrorKind::corrupt;
    fail(past_limit ? ErrorKind::limit : kind, "cannot read its JSON: {}",
         simdjson::error_message(error));
  }
  return to_node(root, true);
}

}  // namespace ckpt
