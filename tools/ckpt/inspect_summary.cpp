// What `ckpt inspect` prints above and below its table of contents.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "figures.h"
#include "inspect.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kFindingsOfAKind = 3;
// A selection of at most this many items is printed value by value.
constexpr std::size_t kMostItemsInFull = 4;
constexpr std::size_t kValuesOfALargeTensor = 8;
constexpr std::size_t kLongestText = 1 << 20;

struct Line {
  std::string text;
  Style style = Style::plain;
};
using Lines = std::vector<Line>;

void add_findings(const Inspection& inspection, Lines& lines) {
  const std::vector<Finding>& findings = inspection.inventory.findings();
  if (findings.empty() && inspection.statistics) lines.push_back({"  no findings", Style::green});
  for (auto first = findings.begin(); first != findings.end();) {
    const auto end = std::find_if(
        first, findings.end(), [&](const Finding& finding) { return finding.kind != first->kind; });
    const Style style = first->kind == "nan" ? Style::red : Style::yellow;
    const std::size_t count = end - first;
    const std::size_t shown =
        inspection.all || count == kFindingsOfAKind + 1 ? count : std::min(count, kFindingsOfAKind);
    for (const Finding& finding : std::span(first, shown)) {
      lines.push_back({fmt::format("  ! {}{}{}", finding.path, finding.path.empty() ? "" : ": ",
                                   finding.message),
                       style});
    }
    if (shown < count)
      lines.push_back(
          {fmt::format("    and {} more like these; --all lists them", count - shown), style});
    first = end;
  }
}

std::string describe_size(const Inspection& inspection) {
  const Totals& totals = inspection.inventory.totals();
  const Checkpoint& checkpoint = inspection.checkpoint;
  std::string text =
      fmt::format("{} in {}", human_bytes(totals.bytes), counted(totals.tensors, "tensor"));
  if (totals.tied > 0) text += fmt::format(" ({} tied)", totals.tied);
  text += ", stored in " + human_bytes(checkpoint.stored_size);
  if (checkpoint.stored_size < totals.bytes)
    text += " (" + percentage(checkpoint.stored_size, totals.bytes) + ")";
  if (checkpoint.files.size() > 1) text += fmt::format(" and {} files", checkpoint.files.size());
  return text;
}

std::string describe_dtypes(const Inventory& inventory) {
  std::map<DType, std::uint64_t> bytes;
  for (const Item& item : inventory.items()) {
    if (item.tensor()) bytes[item.tensor()->dtype] += item.own_bytes();
  }
  std::vector<std::pair<DType, std::uint64_t>> ranked(bytes.begin(), bytes.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<std::string> parts;
  parts.reserve(ranked.size());
  for (const auto& [dtype, size] : ranked) {
    parts.push_back(ranked.size() == 1 ? std::string(name(dtype))
                                       : fmt::format("{} {}", name(dtype), human_bytes(size)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_use(const Anatomy& anatomy) {
  if (anatomy.can_resume()) return "weights and optimizer state: can resume training";
  if (anatomy.raw_weights() || anatomy.averaged_weights())
    return "weights only: no optimizer state to resume from";
  return anatomy.has(Role::optimizer) ? "optimizer state, but no weights" : "no weights";
}

std::string describe_metrics(const Map& metadata) {
  const Node* metrics = metadata.find("metrics");
  if (!metrics) return {};
  std::vector<std::string> parts;
  for (const Child& metric : children(*metrics)) {
    parts.push_back(metric.name + ' ' +
                    (metric.node.is(Kind::real) ? fmt::format("{:.6g}", metric.node.as_real())
                                                : repr(metric.node)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_parameters(std::uint64_t count) {
  std::string digits = std::to_string(count);
  if (digits == human_count(count)) return count == 0 ? "" : digits;
  for (std::size_t end = digits.size(); end > 3;) digits.insert(end -= 3, ",");
  return fmt::format("{} ({})", human_count(count), digits);
}

void add_facts(const Inspection& inspection, Lines& lines) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  const Anatomy& anatomy = inspection.inventory.anatomy();
  const auto add = [&](std::string_view label, const std::string& text) {
    if (!text.empty()) lines.push_back({fmt::format("  {:<10}  {}", label, text)});
  };
  add("format", fmt::format("{}{}{}", name(checkpoint.format),
                            anatomy.framework().empty() ? "" : ", from ", anatomy.framework()));
  add("holds",
      inspection.is_salvaged() ? "what was left of a damaged checkpoint" : describe_use(anatomy));
  if (anatomy.step()) add("step", std::to_string(*anatomy.step()));
  if (anatomy.epoch()) add("epoch", fmt::format("{:g}", *anatomy.epoch()));
  add("metrics", describe_metrics(checkpoint.metadata));
  add("parameters", describe_parameters(inspection.inventory.totals().parameters));
  add("size", describe_size(inspection));
  if (!checkpoint.base.empty()) add("base", checkpoint.base + ", without which it cannot be read");
  add("dtypes", describe_dtypes(inspection.inventory));
}

// A line for each row.
void print_values(const Item& item) {
  const Tensor& tensor = *item.tensor();
  const bool whole = tensor.element_count() <= kMostValues;
  const std::vector<Node> values =
      first_values({item.path, item.node}, whole ? kUnlimited : kValuesOfALargeTensor);
  std::vector<std::string> spelled;
  std::size_t width = 0;
  for (const Node& value : values) {
    width = std::max(width, spelled.emplace_back(spell_value(value, tensor.dtype)).size());
  }
  if (values.empty()) return;
  const std::size_t rows =
      whole && tensor.shape.size() > 1 ? tensor.element_count() / tensor.shape.back() : 1;
  const std::size_t columns = values.size() / rows;
  for (std::size_t row = 0; row < rows; ++row) {
    print_wrapped(fmt::format("  {:>{}}{}",
                              fmt::join(std::span(spelled).subspan(row * columns, columns), "  "),
                              width, whole ? "" : "  …"),
                  Style::plain, "    ");
  }
}

void print_in_full(const Item& item) {
  const Tensor* tensor = item.tensor();
  if (!tensor) {
    print_wrapped(fmt::format("{} = {}", item.path, repr(item.node, kLongestText)));
    return;
  }
  print_wrapped(fmt::format("{}  {}", item.path, describe_tensor(item)), Style::bold);
  print_values(item);
}

}  // namespace

void print_summary(const Inspection& inspection) {
  Lines lines;
  if (!inspection.selected) lines.push_back({inspection.name, Style::bold});
  add_findings(inspection, lines);
  if (!inspection.selected) add_facts(inspection, lines);
  if (!lines.empty()) lines.emplace_back();
  std::size_t used = 0;
  for (const auto& [text, style] : lines) used += print_wrapped(text, style, "    ");

  const std::vector<Item>& items = inspection.inventory.items();
  const bool in_full = inspection.selected && items.size() <= kMostItemsInFull;
  if (!in_full || inspection.statistics) {
    print_contents(inspection, screen_height() - std::min(used, screen_height() / 2));
  }
  if (in_full) std::ranges::for_each(items, print_in_full);
}

}  // namespace ckpt::cli
