// A command's result as data, for --json and for the page that --html writes.
#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <optional>
#include <string>

namespace ckpt::cli {

// One JSON object: `fields`, then "tensors". Its rows are made one at a time, as they are written.
struct Report {
  Map fields;
  std::size_t tensor_count;
  std::function<Map(std::size_t)> tensor;
};

template <class Value>
Node or_null(const std::optional<Value>& value) {
  return value ? Node(*value) : Node();
}

inline Node or_null(const std::string& text) { return text.empty() ? Node() : Node(text); }

template <class Values>
Node list_of(const Values& values) {
  return Node::list({values.begin(), values.end()});
}

void print_json(const Report& report);

enum class Page : std::uint8_t { inspect, diff };

// Throws if `path` is a file that may be something else than a page.
void require_replaceable_page(const std::string& path);
void write_page(const std::string& path, Page page, const Report& report);

}  // namespace ckpt::cli
