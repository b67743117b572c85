// The table of `ckpt inspect`: a heading for each section, and as many of its rows as fit.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "figures.h"
#include "inspect.h"
#include "table.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

constexpr std::size_t kValueWidth = 72;
constexpr std::size_t kInlineValues = 6;
constexpr std::size_t kHistogramBars = 10;
// The state of an optimizer with more tensors than this is summed over its parameters.
constexpr std::size_t kMostListedState = 12;
constexpr std::uint64_t kNotableBytes = 64 << 10;

using Items = std::vector<const Item*>;

struct Part {
  const Section* section;
  std::string path{};
  Items items{};
  Totals totals{};
  std::optional<Outline> outline{};
  std::size_t room = 0;
};

bool has_heading(const Part& part) { return !part.path.empty(); }
bool is_one_value(const Part& part) {
  return part.items.size() == 1 && part.items[0]->path == part.path;
}

Totals totals_of(const Items& items) {
  Totals totals;
  for (const Item* item : items) totals.add(*item);
  return totals;
}

std::string relative(const std::string& path, const std::string& parent) {
  if (!path.starts_with(parent) || parent.empty()) return path;
  return path.substr(std::min(path.size(), parent.size() + (parent.ends_with('.') ? 0 : 1)));
}

std::string role_label(const Section& section, bool has_average) {
  switch (section.role) {
    case Role::model: return has_average ? "raw weights" : "weights";
    case Role::average: return "averaged weights (EMA)";
    case Role::optimizer: return "optimizer state";
    case Role::rng: return "RNG state";
    case Role::other: return {};
    default: return std::string(name(section.role));
  }
}

// "lr=0.001, betas=(0.9, 0.999), ..."
std::string describe_settings(const Items& items) {
  std::string text;
  for (const Item* item : items) {
    const Node& node = item->node;
    if (item->tensor() || node.is(Kind::null) || node.is(Kind::map)) continue;
    if (!text.empty()) text += ", ";
    const std::string key = item->path.substr(item->path.rfind('/') + 1);
    const std::string setting =
        (item->path == item->section->path ? "" : key + '=') +
        (node.is(Kind::real) ? fmt::format("{:.6g}", node.as_real()) : repr(node, kValueWidth / 3));
    if (!text.empty() && text.size() + setting.size() > kValueWidth) return text + "…";
    text += setting;
  }
  return text;
}

std::string describe_group(const Items& items) {
  std::set<std::string_view> dtypes;
  for (const Item* item : items) {
    if (item->tensor()) dtypes.insert(name(item->tensor()->dtype));
  }
  if (dtypes.empty()) return describe_settings(items);
  return fmt::format("{}, {}", fmt::join(dtypes, " "), counted(totals_of(items).tensors, "tensor"));
}

std::string describe_item(const Item& item) {
  return item.tensor() ? describe_tensor(item) : repr(item.node, kValueWidth);
}

// Bins are shared out among the bars that they overlap.
std::string draw_histogram(const Statistics& statistics) {
  const std::vector<std::uint64_t>& counts = statistics.histogram.counts;
  if (counts.size() < 2) return {};
  std::vector<double> heights(kHistogramBars);
  for (std::size_t i = 0; i < counts.size() * kHistogramBars; ++i) {
    heights[i / counts.size()] += static_cast<double>(counts[i / kHistogramBars]);
  }
  const double tallest = std::ranges::max(heights);
  // The square root lets tails show.
  for (double& height : heights) height = height > 0 ? std::sqrt(height / tallest) : NAN;
  return bars(heights);
}

class Contents {
 public:
  explicit Contents(const Inspection& inspection)
      : inspection_(inspection),
        brief_(!inspection.all && !inspection.selected && inspection.depth == kUnlimited),
        has_average_(inspection.inventory.anatomy().averaged_weights() != nullptr),
        table_(inspection.statistics ? "lrrrrRrrrRL" : "lrt") {
    if (inspection.statistics) {
      table_.set_titles(
          {"", "min", "max", "mean", "std", "zeros", "NaN", "inf", "histogram", "size"});
    }
  }

  void print(std::size_t room) {
    std::vector<Part> parts = divide();
    if (inspection_.by_size) {
      std::ranges::stable_sort(parts, std::greater(),
                               [](const Part& part) { return part.totals.bytes; });
    }
    // Each has a heading. One line is kept for the titles or for the sections that do not fit.
    const std::size_t shown = brief_ ? std::min(parts.size(), room - 2) : parts.size();
    share_room(std::span(parts).first(shown), brief_ ? room - 2 - shown : kUnlimited);
    for (const Part& part : std::span(parts).first(shown)) add_part(part);
    if (shown < parts.size())
      table_.add_row({fmt::format("… {} more; --all lists them", parts.size() - shown)},
                     Style::dim);
    table_.print();
  }

 private:
  // Constants, hooks and the like would drown a model's tensors.
  bool is_noise(const Item& item) const {
    if (item.tensor()) return false;
    if (inspection_.statistics || (brief_ && item.path.ends_with("/__rank"))) return true;
    if (inspection_.all || inspection_.selected || !item.section->holds_weights()) return false;
    const std::string key = relative(item.path, item.section->path);
    return !key.empty() &&
           (item.node.is(Kind::null) || key.find('/') != key.npos || key.starts_with('_'));
  }

  std::vector<Part> divide() const {
    std::vector<Part> parts;
    const std::vector<Section>& sections = inspection_.inventory.anatomy().sections();
    parts.reserve(sections.size());
    for (const Section& section : sections)
      parts.push_back({&section, join_path(section.path, section.key_prefix)});
    for (const Item& item : inspection_.inventory.items()) {
      if (is_noise(item)) continue;
      Part& part = parts[item.section - sections.data()];
      part.items.push_back(&item);
      part.totals.add(item);
    }
    // Loose values come last, unless the root is what matters.
    if (sections.front().role == Role::other)
      std::rotate(parts.begin(), parts.begin() + 1, parts.end());
    std::erase_if(parts, [](const Part& part) { return part.items.empty(); });
    return parts;
  }

  bool deserves_rows(const Part& part) const {
    const Role role = part.section->role;
    if (is_one_value(part)) return false;
    if (!brief_ || part.path.empty() || part.totals.bytes >= kNotableBytes) return true;
    return part.section->holds_weights() || role == Role::optimizer ||
           role == Role::hyperparameters;
  }

  Outline outline_of(const Part& part) const {
    const bool is_optimizer = brief_ && part.section->role == Role::optimizer;
    const bool is_burn = inspection_.checkpoint.metadata.find("burn") != nullptr;
    std::vector<Outline::Entry> entries;
    entries.reserve(part.items.size());
    for (const Item* item : part.items) {
      std::string path = relative(item->path, part.path);
      const std::size_t key = is_burn ? 0 : path.find('/') + 1, end = path.find('/', key);
      if (is_optimizer && end != path.npos && path.starts_with("param_groups/")) {
        path.erase(end);
      } else if (is_optimizer && end != path.npos && part.totals.tensors > kMostListedState &&
                 (is_burn || path.starts_with("state/"))) {
        path.replace(key, end - key, "*");
      }
      entries.push_back({std::move(path), describe_item(*item), item->own_bytes() + 1});
    }
    // Folded rows could not show their values.
    return {entries, !inspection_.all && !std::ranges::all_of(part.items, [&](const Item* item) {
              return shows_values(*item);
            })};
  }

  // The model may take over half. An average looks like it, and so gets only what is left.
  void share_room(std::span<Part> parts, std::size_t room) const {
    const bool has_model = inspection_.inventory.anatomy().raw_weights() != nullptr;
    std::vector<std::size_t*> models, averages, others;
    std::size_t reserved = 0;
    for (Part& part : parts) {
      if (!deserves_rows(part)) continue;
      part.room = part.outline.emplace(outline_of(part)).rows(room).size();
      if (brief_ && !has_heading(part)) ++room;
      if (part.section->role == (has_model ? Role::model : Role::average)) {
        models.push_back(&part.room);
        reserved = std::min(reserved + part.room, room / 5 * 3);
      } else {
        (part.section->role == Role::average ? averages : others).push_back(&part.room);
      }
    }
    share_lines(averages, share_lines(models, reserved + share_lines(others, room - reserved)));
  }

  void add_part(const Part& part) {
    const std::size_t levels = std::ranges::count(part.path, '/') + (part.path.empty() ? 0 : 1);
    std::vector<Outline::Row> rows;
    if (part.outline)
      rows = part.outline->rows(part.room, inspection_.depth - std::min(inspection_.depth, levels));
    if (rows.size() == 1 && rows[0].label == "*" && has_heading(part)) rows.clear();
    if (has_heading(part) || rows.empty()) add_heading(part, rows.empty());

    std::vector<std::pair<const Outline::Row*, Items>> listed;
    for (const Outline::Row& row : rows) {
      Items& items = listed.emplace_back(&row, Items()).second;
      for (const std::size_t entry : row.entries) items.push_back(part.items[entry]);
      std::ranges::sort(items);
    }
    if (inspection_.by_size) {
      std::ranges::stable_sort(listed, std::greater(),
                               [](const auto& row) { return totals_of(row.second).bytes; });
    }
    for (const auto& [row, items] : listed) {
      add_row((has_heading(part) ? "  " : "") + row->label, items,
              row->is_group ? describe_group(items) : describe_leaf(items), Style::plain, true);
    }
  }

  void add_heading(const Part& part, bool alone) {
    const Section& section = *part.section;
    std::string text = role_label(section, has_average_);
    const bool has_settings = alone && !section.holds_weights() && section.role != Role::rng;
    std::string details = has_settings ? describe_settings(part.items) : "";
    if (part.totals.parameters > 0) {
      details = human_count(part.totals.parameters) + " parameters";
    } else if (is_one_value(part)) {
      details = describe_leaf(part.items);
    } else if (details.empty() && part.totals.tensors > 0) {
      details = counted(part.totals.tensors, "tensor");
    }
    if (!text.empty() && !details.empty()) text += ": ";
    const std::string label = brief_ ? without_arguments(part.path) : part.path;
    add_row(label.empty() ? "(root)" : label + (section.key_prefix.empty() ? "" : "*"), part.items,
            text + details, Style::bold, alone || section.holds_weights());
  }

  bool shows_values(const Item& item) const {
    return inspection_.selected && !inspection_.statistics && item.tensor() &&
           item.tensor()->element_count() <= kInlineValues;
  }

  std::string describe_leaf(const Items& items) const {
    const Item& first = *items.front();
    std::string text = describe_item(first);
    if (items.size() > 1) {
      const auto is_alike = [&](const Item* item) { return describe_item(*item) == text; };
      return std::ranges::all_of(items, is_alike) ? fmt::format("{} ×{}", text, items.size())
                                                  : describe_group(items);
    }
    if (!shows_values(first)) return text;
    const char* separator = " = ";
    for (const Node& value : first_values({first.path, first.node}, kUnlimited)) {
      text += std::exchange(separator, ", ") + spell_value(value, first.tensor()->dtype);
    }
    return text;
  }

  void add_row(const std::string& label, const Items& items, const std::string& text, Style style,
               bool with_figures) {
    const std::uint64_t bytes = totals_of(items).bytes;
    const std::string size = bytes > 0 ? human_bytes(bytes) : "";
    if (!inspection_.statistics) {
      table_.add_row({label, size, text}, style);
      return;
    }
    Statistics all;
    for (const Item* item : items) {
      const bool counts =
          items.size() == 1 || (!item->tied_to && (style == Style::plain || item->parameters > 0));
      if (with_figures && counts && item->statistics) all += *item->statistics;
    }
    const auto count = [](std::uint64_t amount) { return amount > 0 ? human_count(amount) : ""; };
    table_.add_row(
        {label, figure(all.min), figure(all.max), figure(all.mean), figure(all.deviation()),
         all.zeros > 0 ? percentage(all.zeros, all.count()) : "", count(all.nan),
         count(all.infinite), draw_histogram(all), size, text},
        all.nan > 0 ? Style::red : style);
  }

  const Inspection& inspection_;
  bool brief_, has_average_;
  Table table_;
};

}  // namespace

std::string describe_tensor(const Item& item) {
  const Tensor& tensor = *item.tensor();
  std::string text = fmt::format("{} [{}]", name(tensor.dtype), fmt::join(tensor.shape, ", "));
  if (!tensor.source) text += ", no data (meta)";
  if (item.tied_to)
    text +=
        ", tied to " + relative(item.tied_to->path,
                                item.section == item.tied_to->section ? item.section->path : "");
  if (!item.state_of.empty()) text += " of " + item.state_of;
  return text;
}

std::string spell_value(const Node& value, DType dtype) {
  if (!value.is(Kind::real) || component(dtype) == DType::float64) return repr(value);
  return repr(std::strtod(fmt::format("{}", static_cast<float>(value.as_real())).c_str(), nullptr));
}

void print_contents(const Inspection& inspection, std::size_t room) {
  Contents(inspection).print(room);
}

}  // namespace ckpt::cli
