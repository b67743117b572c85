#include "container/standing.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <vector>

namespace ckpt::container {
namespace {

using Words = std::vector<std::string>;

// In lower case, split at anything but letters and digits, and before a capital after a small
// letter.
Words words_of(std::string_view text) {
  Words words(1);
  unsigned char previous = 0;
  for (const unsigned char letter : text) {
    const bool in_word = std::isalnum(letter) != 0;
    const bool breaks = !in_word || (std::isupper(letter) != 0 && std::islower(previous) != 0);
    if (breaks && !words.back().empty()) words.emplace_back();
    if (in_word) words.back() += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return words;
}

bool has_any(const Words& words, std::initializer_list<std::string_view> wanted) {
  return std::ranges::find_first_of(words, wanted) != words.end();
}

Standing standing_by_words(const Words& words) {
  if (has_any(words, {"exp", "momentum", "moment", "square", "velocity"})) return Standing::moment;
  // Lightning's weight averaging keeps the average as the model, and the weights as "current".
  if (has_any(words,
              {"ema", "emacallback", "swa", "avg", "average", "averaged", "shadow", "current"})) {
    return Standing::average;
  }
  if (has_any(words, {"master", "fp32", "optimizer", "optim", "opt"})) return Standing::master;
  return Standing::unknown;
}

bool has_only(const Words& words, std::initializer_list<std::string_view> allowed) {
  return std::ranges::all_of(
      words, [&](const std::string& word) { return std::ranges::count(allowed, word) > 0; });
}

// Whether a section is the model, a model, or something else.
Standing standing_of_section(std::string_view section) {
  const Words words = words_of(section.substr(section.rfind('/') + 1));
  const bool is_a_model = has_any(words, {"model", "module", "net", "network", "weights", "params",
                                          "state", "generator", "student", "policy"}) &&
                          !has_any(words, {"target", "teacher"}) &&
                          standing_by_words(words) == Standing::unknown;
  if (!is_a_model) return Standing::unknown;
  return has_only(words,
                  {"model", "module", "net", "network", "weights", "params", "state", "dict"})
             ? Standing::model
             : Standing::named_model;
}

}  // namespace

std::string_view section_of(std::string_view path) {
  std::size_t end = 0;
  for (std::size_t start = 0, slash = 0; (slash = path.find('/', start)) != path.npos;
       start = slash + 1) {
    end = slash;
    const Words words = words_of(path.substr(start, slash - start));
    if (!has_only(words, {"checkpoint", "ckpt", "app", "train", "state"})) break;
  }
  return path.substr(0, end);
}

Standing standing_of(std::string_view path) {
  const Standing standing = standing_by_words(words_of(path));
  if (standing != Standing::unknown) return standing;
  const std::string_view section = section_of(path);
  return standing_of_section(section.empty() ? path.substr(0, path.find('.')) : section);
}

bool may_depend(std::string_view path, std::string_view reference_path) {
  const std::string_view section = section_of(path), other = section_of(reference_path);
  if (section == other) return true;
  const Standing standing = standing_of_section(section);
  return standing == Standing::unknown ||
         (standing == Standing::named_model && standing_of_section(other) == Standing::model);
}

std::string parameter_name(std::string_view path) {
  const Words words = words_of(path.substr(path.rfind('/') + 1));
  std::string name;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool is_number = !words[i].empty() && std::isdigit(words[i][0]) != 0;
    if (is_number || i + 2 >= words.size()) name += words[i] + '.';
  }
  return name;
}

}  // namespace ckpt::container
