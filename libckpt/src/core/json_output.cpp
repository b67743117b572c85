#include <ckpt/json.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "core/graph.h"

namespace ckpt {
namespace {

constexpr std::size_t kReprWidth = 4096;

void append_string(std::string& out, const std::string& text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    // ASCII only, so that no control character of any script reaches a terminal.
    out += nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  }
}

void append_as_string(std::string& out, const Node& node) {
  append_string(out, node.is(Kind::text) ? node.as_text() : repr(node, kReprWidth));
}

// The library's own ordered maps take quadratic time to fill, so containers are joined here.
void append(std::string& out, const Node& node, std::size_t depth) {
  require_depth(depth);
  const char* separator = "";
  if (node.is(Kind::map)) {
    out += '{';
    for (const auto& [key, value] : node.map()) {
      out += std::exchange(separator, ",");
      append_as_string(out, key);
      out += ':';
      append(out, value, depth + 1);
    }
    out += '}';
  } else if (node.has_items()) {
    out += '[';
    for (const Node& item : node.items()) {
      out += std::exchange(separator, ",");
      append(out, item, depth + 1);
    }
    out += ']';
  } else if (node.is(Kind::null) || (node.is(Kind::real) && !std::isfinite(node.as_real()))) {
    out += "null";
  } else if (node.is(Kind::boolean)) {
    out += node.as_bool() ? "true" : "false";
  } else if (node.is(Kind::integer) || node.is(Kind::real)) {
    out += repr(node);
  } else if (node.is(Kind::big_integer) && !repr(node).starts_with('<')) {
    out += repr(node, kReprWidth);
  } else {
    append_as_string(out, node);
  }
}

}  // namespace

std::string to_json(const Node& node) {
  std::string out;
  append(out, node, 0);
  return out;
}

}  // namespace ckpt
