// Turns many paths into few rows: "h.{0..11}.mlp.weight" for repeated layers, and "h.0.*" for a
// group that there is no room to list.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace ckpt::cli {

inline constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

class Outline {
 public:
  struct Entry {
    std::string path;       // Entries with the same path share a row.
    std::string signature;  // Numbered siblings fold if all their signatures agree.
    std::uint64_t weight;   // Heavier groups are listed first.
  };
  struct Row {
    std::string label;
    std::vector<std::size_t> entries;
    bool is_group;
  };

  Outline(const std::vector<Entry>& entries, bool fold);

  // In natural order. `depth` counts names, which end at '/' or '.'.
  std::vector<Row> rows(std::size_t most = kUnlimited, std::size_t depth = kUnlimited) const;

  struct Branch {
    std::string name;  // With its separator, unless it is a leaf.
    std::vector<Branch> children;
    std::vector<std::size_t> entries;  // Only in a leaf.
    std::uint64_t weight = 0;
    std::size_t signature = 0;
  };

 private:
  Branch root_;
};

// "ModelCheckpoint{…}" for a key into which Lightning has put a callback's arguments.
std::string without_arguments(std::string path);

// Cuts what each part needs so that all fit in `room` lines. Those that need little get all of it.
// Returns the lines that are left.
std::size_t share_lines(std::vector<std::size_t*> needs, std::size_t room);

}  // namespace ckpt::cli
