#include "suggest.h"

#include <ckpt/spelling.h>

#include <algorithm>
#include <filesystem>
#include <vector>

namespace ckpt::cli {
namespace {

// A name that was only cut short, as of its extension, is as close as one slip.
std::string closest(const std::string& typed, std::span<const std::string> known) {
  std::string best;
  std::size_t best_distance = std::clamp<std::size_t>(typed.size() / 2, 1, 4) + 1;
  for (const std::string& name : known) {
    const bool is_start = typed.size() > 2 && name.starts_with(typed);
    const std::size_t distance = is_start ? 1 : edit_distance(typed, name);
    if (distance < best_distance) best = name;
    best_distance = std::min(best_distance, distance);
  }
  return best;
}

std::string asking(const std::string& meant) {
  return meant.empty() ? "" : "; did you mean " + meant + '?';
}

}  // namespace

std::string suggest(const std::string& typed, std::span<const std::string> known) {
  return asking(closest(typed, known));
}

std::string suggest_file(const Error& error) {
  namespace fs = std::filesystem;
  if (error.kind() != ErrorKind::not_found) return {};
  std::error_code ignored;
  fs::path meant;
  for (const fs::path& name : fs::path(error.file())) {
    if (fs::exists(fs::symlink_status(meant / name, ignored))) {
      meant /= name;
      continue;
    }
    std::vector<std::string> siblings;
    for (const auto& entry : fs::directory_iterator(meant.empty() ? "." : meant, ignored)) {
      siblings.push_back(entry.path().filename());
    }
    std::ranges::sort(siblings);
    const std::string sibling = closest(name, siblings);
    if (sibling.empty()) return {};
    meant /= sibling;
  }
  return asking(meant == error.file() ? "" : meant);
}

}  // namespace ckpt::cli
