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

bool is_model(std::string_view section) {
  const Words words = words_of(section);
  return standing_by_words(words) == Standing::unknown &&
         has_any(words, {"model", "module", "net", "network", "weights", "params", "state"});
}

}  // namespace

std::string_view section_of(std::string_view path) {
  const std::size_t slash = path.find('/');
  return path.substr(0, slash == path.npos ? 0 : slash);
}

Standing standing_of(std::string_view path) {
  const Standing standing = standing_by_words(words_of(path));
  return standing == Standing::unknown && is_model(section_of(path)) ? Standing::model : standing;
}

bool may_depend(std::string_view path, std::string_view reference_path) {
  return section_of(path) == section_of(reference_path) || !is_model(section_of(path));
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
