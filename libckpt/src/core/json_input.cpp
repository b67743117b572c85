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

// simdjson knows no such constants, so they pass through it as strings that start with NUL.
std::string quote_constants(std::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t length = in_string && text[0] == '\\' ? 2 : 1;
    std::string piece(text.substr(0, length));
    if (text[0] == '"') in_string = !in_string;
    for (const auto& [word, value] : kPythonConstants) {
      if (in_string || !text.starts_with(word)) continue;
      piece = fmt::format(R"("\u0000{}")", word);
      length = word.size();
    }
    out += piece;
    text.remove_prefix(std::min(length, text.size()));
  }
  return out;
}

Node text_node(std::string_view text, bool has_constants) {
  if (has_constants && text.starts_with('\0')) {
    for (const auto& [word, value] : kPythonConstants) {
      if (text.substr(1) == word) return value;
    }
  }
  return text;
}

Node to_node(simdjson::dom::element element, bool has_constants) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::ARRAY: {
      std::vector<Node> items;
      for (const auto item : simdjson::dom::array(element)) {
        items.push_back(to_node(item, has_constants));
      }
      return Node::list(std::move(items));
    }
    case Type::OBJECT: {
      Map map;
      for (const auto entry : simdjson::dom::object(element)) {
        map.set(entry.key, to_node(entry.value, has_constants));
      }
      return map;
    }
    case Type::INT64: return element.get_int64().value();
    case Type::UINT64: return element.get_uint64().value();
    case Type::DOUBLE: return element.get_double().value();
    case Type::STRING: return text_node(element.get_string().value(), has_constants);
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
  const std::string quoted = quote_constants(text);
  if (const auto error = parser.parse(quoted.data(), quoted.size()).get(root)) {
    const bool past_limit = error == simdjson::DEPTH_ERROR || error == simdjson::CAPACITY ||
                            error == simdjson::MEMALLOC;
    fail(past_limit ? ErrorKind::limit : ErrorKind::corrupt, "cannot read its JSON: {}",
         simdjson::error_message(error));
  }
  return to_node(root, true);
}

}  // namespace ckpt
