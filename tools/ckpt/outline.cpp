#include "outline.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "figures.h"

namespace ckpt::cli {
namespace {

using Branch = Outline::Branch;

// Below this, the rest of a path is one name.
constexpr std::size_t kDeepest = 64;
constexpr std::size_t kLongestNumber = 18;

// "layer12." is "layer", "12" and ".".
struct Numbered {
  std::string_view stem, number, separator;

  explicit Numbered(std::string_view name) {
    const std::size_t end =
        name.ends_with('.') || name.ends_with('/') ? name.size() - 1 : name.size();
    const std::size_t start = name.substr(0, end).find_last_not_of("0123456789") + 1;
    stem = name.substr(0, start);
    number = name.substr(start, end - start);
    separator = name.substr(end);
  }
};

// "{0..11}", "{0,2,4}"
std::string braces(const std::vector<std::string>& numbers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() &&
           std::stoll(numbers[last + 1]) == std::stoll(numbers[last]) + 1) {
      ++last;
    }
    runs.push_back(first == last ? numbers[first] : numbers[first] + ".." + numbers[last]);
  }
  if (runs.size() > 4) runs = {runs[0], runs[1], "…", runs.back()};
  return fmt::format("{{{}}}", fmt::join(runs, ","));
}

void merge(Branch& into, const Branch& twin) {
  into.weight += twin.weight;
  into.entries.insert(into.entries.end(), twin.entries.begin(), twin.entries.end());
  for (std::size_t i = 0; i < into.children.size(); ++i) merge(into.children[i], twin.children[i]);
}

void fold_repeats(std::vector<Branch>& siblings) {
  std::map<std::tuple<std::string, std::string, std::size_t>, std::vector<Branch*>> families;
  for (Branch& branch : siblings) {
    const Numbered name(branch.name);
    if (name.number.empty() || name.number.size() > kLongestNumber) continue;
    families[{std::string(name.stem), std::string(name.separator), branch.signature}].push_back(
        &branch);
  }
  for (const auto& [family, twins] : families) {
    const auto& [stem, separator, signature] = family;
    // "norm1" and "norm2" are two things, where "0." and "1." are layers.
    if (twins.size() < (stem.empty() && !separator.empty() ? 2U : 3U)) continue;
    std::vector<std::string> numbers;
    for (Branch* twin : twins) {
      numbers.emplace_back(Numbered(twin->name).number);
      if (twin != twins.front()) merge(*twins.front(), std::exchange(*twin, {}));
    }
    twins.front()->name = stem + braces(numbers) + separator;
  }
  std::erase_if(siblings, [](const Branch& branch) {
    return branch.children.empty() && branch.entries.empty();
  });
}

class Builder {
 public:
  Builder(const std::vector<Outline::Entry>& entries, bool fold) : entries_(entries), fold_(fold) {}

  // The paths of `sorted` agree up to `start`.
  void fill(Branch& parent, std::span<const std::size_t> sorted, std::size_t start,
            std::size_t depth) {
    const auto name_of = [&](std::size_t entry) {
      const std::string_view rest = std::string_view(entries_[entry].path).substr(start);
      const std::size_t end = depth < kDeepest ? rest.find_first_of("./") : rest.npos;
      return rest.substr(0, end == rest.npos ? end : end + 1);
    };
    const auto is_whole = [&](std::size_t entry) {
      return start + name_of(entry).size() == entries_[entry].path.size();
    };
    while (!sorted.empty()) {
      const std::size_t first = sorted.front();
      const auto is_other = [&](std::size_t entry) {
        return name_of(entry) != name_of(first) || is_whole(entry) != is_whole(first);
      };
      const auto alike = sorted.first(std::ranges::find_if(sorted, is_other) - sorted.begin());
      sorted = sorted.subspan(alike.size());
      Branch& child = parent.children.emplace_back();
      child.name = name_of(first);
      if (is_whole(first)) {
        child.entries.assign(alike.begin(), alike.end());
        for (const std::size_t entry : alike) child.weight += entries_[entry].weight;
        child.signature = number_of('=' + entries_[first].signature);
      } else {
        fill(child, alike, start + child.name.size(), depth + 1);
      }
      parent.weight += child.weight;
    }
    if (!fold_) return;
    fold_repeats(parent.children);
    std::string signature;
    for (const Branch& child : parent.children) {
      signature += fmt::format("{} {} {}", child.signature, child.name.size(), child.name);
    }
    parent.signature = number_of(signature);
  }

 private:
  std::size_t number_of(const std::string& signature) {
    return signatures_.try_emplace(signature, signatures_.size()).first->second;
  }

  const std::vector<Outline::Entry>& entries_;
  bool fold_;
  std::unordered_map<std::string, std::size_t> signatures_;
};

void gather(const Branch& branch, std::vector<std::size_t>& entries) {
  entries.insert(entries.end(), branch.entries.begin(), branch.entries.end());
  for (const Branch& child : branch.children) gather(child, entries);
}

// Chooses the branches that get rows of their own, the heaviest first.
class Lister {
 public:
  Lister(const Branch& root, std::size_t most, std::size_t depth) : room_(most - 1) {
    const auto lighter = [](const Candidate& a, const Candidate& b) {
      return a.first->weight < b.first->weight;
    };
    std::priority_queue<Candidate, std::vector<Candidate>, decltype(lighter)> queue(lighter);
    queue.emplace(&root, 0);
    const Branch* heaviest_closed = nullptr;
    while (!queue.empty()) {
      const auto [branch, level] = queue.top();
      queue.pop();
      if (branch->children.empty() || level >= depth) continue;
      if (branch->children.size() - 1 > room_) {
        if (!heaviest_closed) heaviest_closed = branch;
        continue;
      }
      room_ -= branch->children.size() - 1;
      open_.insert(branch);
      for (const Branch& child : branch->children) queue.emplace(&child, level + 1);
    }
    if (room_ < 2 || !heaviest_closed) return;
    half_open_ = heaviest_closed;
    for (const Branch& child : half_open_->children) {
      for (const Branch* only = &child; only->children.size() == 1; only = only->children.data())
        open_.insert(only);
    }
  }

  void list(const Branch& branch, const std::string& prefix,
            std::vector<Outline::Row>& rows) const {
    const std::string label = prefix + branch.name;
    if (open_.contains(&branch)) {
      for (const Branch& child : branch.children) list(child, label, rows);
    } else if (&branch == half_open_) {
      list_heaviest(branch, label, rows);
    } else {
      const bool is_group = !branch.children.empty();
      gather(branch,
             rows.emplace_back(Outline::Row{is_group ? label + '*' : label, {}, is_group}).entries);
    }
  }

 private:
  using Candidate = std::pair<const Branch*, std::size_t>;

  void list_heaviest(const Branch& branch, const std::string& label,
                     std::vector<Outline::Row>& rows) const {
    std::vector<const Branch*> children;
    children.reserve(branch.children.size());
    for (const Branch& child : branch.children) children.push_back(&child);
    std::ranges::stable_sort(children, std::greater(), &Branch::weight);
    std::ranges::sort(std::span(children).first(room_));
    Outline::Row rest{fmt::format("{}… {} more", label, children.size() - room_), {}, true};
    for (const Branch* child : std::span(children).first(room_)) list(*child, label, rows);
    for (const Branch* child : std::span(children).subspan(room_)) gather(*child, rest.entries);
    rows.push_back(std::move(rest));
  }

  std::size_t room_;
  std::unordered_set<const Branch*> open_;
  const Branch* half_open_ = nullptr;
};

}  // namespace

Outline::Outline(const std::vector<Entry>& entries, bool fold) {
  std::vector<std::size_t> sorted(entries.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, [&](std::size_t left, std::size_t right) {
    return natural_less(entries[left].path, entries[right].path);
  });
  Builder(entries, fold).fill(root_, sorted, 0, 0);
}

std::vector<Outline::Row> Outline::rows(std::size_t most, std::size_t depth) const {
  std::vector<Row> listed;
  if (most > 0 && depth > 0 && !root_.children.empty())
    Lister(root_, most, depth).list(root_, "", listed);
  return listed;
}

std::string without_arguments(std::string path) {
  const std::size_t open = path.find("{'"), close = path.find('}', open);
  return close == path.npos ? path : path.replace(open + 1, close - open - 1, "…");
}

std::size_t share_lines(std::vector<std::size_t*> needs, std::size_t room) {
  std::ranges::stable_sort(needs, {}, [](const std::size_t* need) { return *need; });
  for (std::size_t i = 0; i < needs.size(); ++i) {
    *needs[i] = std::min(*needs[i], room / (needs.size() - i));
    room -= *needs[i];
  }
  return room;
}

}  // namespace ckpt::cli
