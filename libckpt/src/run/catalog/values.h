// Small helpers for what frameworks store, where any key may be missing or of another kind.
#pragma once

#include <ckpt/run.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "core/text.h"

namespace ckpt::catalog {

// Null unless `node` is a map with that key.
inline Node field(const Node& node, std::string_view key) {
  const Node* value = node.is(Kind::map) ? node.find(key) : nullptr;
  return value ? *value : Node();
}

inline bool is_number(const Node& node) { return node.is(Kind::integer) || node.is(Kind::real); }

inline std::string text_in(const Node& node) { return node.is(Kind::text) ? node.as_text() : ""; }

// The numbers that a map has under text keys.
inline Metrics metrics_in(const Node& node) {
  Metrics metrics;
  if (!node.is(Kind::map)) return metrics;
  for (const auto& [key, value] : node.map()) {
    if (key.is(Kind::text) && is_number(value)) metrics[key.as_text()] = value.as_real();
  }
  return metrics;
}

inline Node node_of(const Metrics& metrics) {
  Map map;
  for (const auto& [metric, value] : metrics) map.set(metric, value);
  return map;
}

template <class Range, class Value>
bool is_among(const Value& value, const Range& range) {
  return std::ranges::find(range, value) != std::end(range);
}

template <class Value>
void add_new(std::vector<Value>& to, const std::vector<Value>& values) {
  for (const Value& value : values) {
    if (!is_among(value, to)) to.push_back(value);
  }
}

}  // namespace ckpt::catalog
