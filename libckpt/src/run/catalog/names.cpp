#include "run/catalog/names.h"

#include <algorithm>
#include <array>

#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

template <class... Text>
constexpr auto words(Text... text) {
  return std::array{std::string_view(text)...};
}

constexpr auto kExtensions =
    words(".ckz", ".pt", ".pth", ".pth.tar", ".pt.tar", ".tar", ".ckpt", ".chkpt", ".ckp", ".th",
          ".pyth", ".torch", ".safetensors", ".mpk", ".mpk.gz", ".bpk", ".bin", ".bin.gz", ".json",
          ".json.gz", ".npz");
constexpr auto kSpecial =
    words("last", "latest", "final", "release", "milestone", "tmp", "temp", "partial", "rng");

// The words that may stand before a number, by what they make of it.
constexpr auto kCounters =
    words("epoch", "epochs", "ep", "e", "step", "steps", "globalstep", "iter", "iters", "iteration",
          "it", "update", "updates", "ba", "episode");
constexpr auto kParts = words("rank", "shard", "part", "tp", "pp", "dp", "mp", "gpu", "worker",
                              "node", "consolidated", "chunk");
constexpr auto kLowerIsBetter =
    words("wer", "cer", "ppl", "perplexity", "fid", "mae", "mse", "rmse", "err", "error");
constexpr auto kHigherIsBetter =
    words("auc", "auroc", "map", "ap", "iou", "miou", "bleu", "psnr", "ssim", "reward", "f1", "acc",
          "valacc", "acc1", "acc5", "precision", "recall");
constexpr auto kOtherMetrics = words("score", "metric", "dice", "top1", "top5");
constexpr auto kNoSteps = words(
    "seed", "fold", "run", "trial", "exp", "version", "v", "of", "id", "job", "task", "stage",
    "layer", "layers", "block", "expert", "head", "member", "ensemble", "client", "agent", "size",
    "dim", "bs", "lr", "wd", "alpha", "beta", "dropout", "sparsity", "data", "dataset", "batch",
    "sample", "samples", "split", "train", "val", "test", "features", "embeddings");
// Only these can have a step attached directly: "checkpoint3" has one, "resnet50" has none.
constexpr auto kCheckpointWords = words("checkpoint", "ckpt", "model", "weights", "snapshot");
constexpr auto kSplits = words("val_", "valid_", "validation_", "eval_", "test_", "train_", "neg_");

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_separator(char c) { return c == '-' || c == '_' || c == '=' || c == '.' || c == ' '; }
char at(std::string_view text, std::size_t index) {
  return index < text.size() ? text[index] : '\0';
}

std::size_t skip_digits(std::string_view text, std::size_t from) {
  while (is_digit(at(text, from))) ++from;
  return from;
}

// The end of the number at `start`, with any fraction and exponent; `start` if there is none.
std::size_t number_end(std::string_view stem, std::size_t start) {
  const std::string_view word = stem.substr(start, 3);
  if (at(stem, start - 1) == '=' && (word == "nan" || word == "inf")) return start + 3;
  std::size_t end = skip_digits(stem, start);
  if (end == start) return start;
  if (at(stem, end) == '.' && is_digit(at(stem, end + 1))) end = skip_digits(stem, end + 1);
  if (at(stem, end) != 'e') return end;
  const std::size_t exponent = end + (at(stem, end + 1) == '-' ? 2 : 1);
  return is_digit(at(stem, exponent)) ? skip_digits(stem, exponent) : end;
}

// A number in a name, and its surroundings.
struct Number {
  std::string_view text;
  std::string_view before;  // Without the separator.
  std::string_view after;
  char separator;  // The one just before it, or 0.

  bool is_attached() const { return separator == 0 && !before.empty(); }
  bool is_whole() const { return skip_digits(text, 0) == text.size(); }

  // The word before it, such as "epoch" or "top1", in lower case; empty after another number.
  std::string label() const {
    std::size_t start = before.size();
    while (is_digit(at(before, start - 1))) --start;
    const std::size_t digits = start;
    while (is_letter(at(before, start - 1))) --start;
    return start == digits ? "" : lower_case(before.substr(start));
  }
};

std::vector<Number> numbers_in(std::string_view stem) {
  std::vector<Number> numbers;
  for (std::size_t start = 0; start < stem.size();) {
    const std::size_t end = number_end(stem, start);
    if (end == start) {
      ++start;
      continue;
    }
    if (at(stem, start - 1) == '-' && is_separator(at(stem, start - 2))) --start;
    const bool separated = is_separator(at(stem, start - 1));
    numbers.push_back({.text = stem.substr(start, end - start),
                       .before = stem.substr(0, start - (separated ? 1 : 0)),
                       .after = stem.substr(end),
                       .separator = separated ? stem[start - 1] : '\0'});
    start = end;
  }
  return numbers;
}

enum class Meaning : std::uint8_t { fixed, counter, perhaps_counter, part, score };

// The metric that `number` is a value of; empty if it is none.
std::string metric_of(const Number& number, std::span<const std::string> monitored) {
  for (const std::string& metric : monitored) {
    if (number.before.ends_with(metric)) return metric;
  }
  const std::string label = number.label();
  if (is_among(label, kNoSteps) || is_among(label, kCounters)) return "";
  // ignite ends a name with four decimals, after any word.
  const bool like_ignite = number.after.empty() && at(number.text, number.text.size() - 5) == '.';
  if (sounds_like_metric(label) || (like_ignite && number.separator == '=')) {
    std::size_t start = number.before.size() - label.size();
    for (const std::string_view split : kSplits) {
      if (number.before.substr(0, start).ends_with(split)) start -= split.size();
    }
    return std::string(number.before.substr(start));
  }
  return like_ignite || (label.empty() && !number.is_whole()) ? "score" : "";
}

Meaning meaning_of(const Number& number, bool follows_counter) {
  if (!number.is_whole() || !parse_number<std::int64_t>(number.text)) return Meaning::fixed;
  const std::string label = number.label();
  if (is_among(label, kParts) || number.after.starts_with("-of-")) return Meaning::part;
  if (is_among(label, kCounters) || label.ends_with("epoch")) return Meaning::counter;
  if (label == "batch" && follows_counter) return Meaning::counter;
  if (is_among(label, kNoSteps) || is_letter(at(number.after, 0))) return Meaning::fixed;
  if (number.is_attached() && !is_among(label, kCheckpointWords)) return Meaning::fixed;
  return Meaning::perhaps_counter;
}

// `failed` remembers the positions from which there is no match, so that stars stay cheap.
bool match_from(std::string_view pattern, std::string_view name, std::size_t position,
                Counters& counters, std::vector<bool>& failed) {
  for (; !pattern.empty() && pattern[0] != '*' && !pattern.starts_with(kStep); ++position) {
    if (position >= name.size() || pattern[0] != name[position]) return false;
    pattern.remove_prefix(1);
  }
  if (pattern.empty()) return position == name.size();
  if (pattern[0] == '*') {
    for (; position <= name.size(); ++position) {
      const std::size_t state = pattern.size() * (name.size() + 1) + position;
      if (state >= failed.size()) failed.resize(state + name.size() + 1);
      if (failed[state]) return false;
      failed[state] = true;
      if (match_from(pattern.substr(1), name, position, counters, failed)) return true;
    }
    return false;
  }
  const std::size_t end = skip_digits(name, position);
  const auto value = parse_number<std::int64_t>(name.substr(position, end - position));
  if (!value || is_digit(at(name, position - 1))) return false;
  counters.push_back(*value);
  if (match_from(pattern.substr(kStep.size()), name, end, counters, failed)) return true;
  counters.pop_back();
  return false;
}

}  // namespace

ParsedName parse_name(std::string_view name, const NameOptions& options) {
  const std::vector<Number> numbers =
      numbers_in(name.substr(0, name.size() - extension_of(name).size()));
  ParsedName parsed;
  std::vector<Meaning> meanings;
  for (const Number& number : numbers) {
    // In "top1=0.7" the first number is part of a word.
    const bool in_word = number.is_attached() && number.after.starts_with('=');
    const std::string metric = in_word ? "" : metric_of(number, options.monitored);
    const std::optional<double> score = parse_number<double>(number.text);
    if (!metric.empty() && score) {
      parsed.scores[metric] = *score;
      meanings.push_back(Meaning::score);
    } else {
      meanings.push_back(meaning_of(number, is_among(Meaning::counter, meanings)));
    }
  }
  // Of two bare numbers, either may be a rank.
  const bool take_bare =
      options.all_count || (!is_among(Meaning::counter, meanings) &&
                            std::ranges::count(meanings, Meaning::perhaps_counter) == 1);
  std::size_t copied = 0;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const Number& number = numbers[i];
    const std::int64_t value = parse_number<std::int64_t>(number.text).value_or(0);
    if (meanings[i] == Meaning::perhaps_counter) {
      meanings[i] = take_bare ? Meaning::counter : Meaning::fixed;
    }
    if (parsed.is_part && number.before.ends_with("-of")) parsed.part_count = value;
    if (meanings[i] == Meaning::fixed) continue;
    if (meanings[i] == Meaning::counter) parsed.counters.push_back(value);
    if (meanings[i] == Meaning::part) parsed.is_part = true;
    const std::size_t start = number.text.data() - name.data();
    parsed.pattern.append(name.substr(copied, start - copied)) += '*';
    copied = start + number.text.size();
  }
  parsed.pattern += name.substr(copied);
  return parsed;
}

std::string_view extension_of(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kExtensions, [&](std::string_view extension) { return name.ends_with(extension); });
  return found == kExtensions.end() ? "" : *found;
}

std::string base_name(std::string_view path) {
  path = path.substr(0, path.find_last_not_of("/\\") + 1);
  return std::string(path.substr(path.find_last_of("/\\") + 1));
}

std::string_view folder_of(std::string_view name) { return name.substr(0, name.rfind('/') + 1); }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

bool has_word(std::string_view name, std::string_view word) {
  const std::string lower = lower_case(name);
  for (std::size_t i = lower.find(word); i != lower.npos; i = lower.find(word, i + 1)) {
    if (!is_letter(at(lower, i - 1)) && !is_letter(at(lower, i + word.size()))) return true;
  }
  return false;
}

bool is_special(std::string_view name) {
  return lower_case(name).find("best") != std::string::npos ||
         std::ranges::any_of(kSpecial, [&](std::string_view word) { return has_word(name, word); });
}

bool sounds_like_metric(std::string_view word) {
  return is_among(word, kOtherMetrics) || customary_mode(word);
}

std::optional<Mode> customary_mode(std::string_view metric) {
  if (has_word(metric, "neg")) return std::nullopt;
  const std::string word = lower_case(metric.substr(metric.find_last_of("_/") + 1));
  if (is_among(word, kLowerIsBetter) || word.ends_with("loss")) return Mode::min;
  if (is_among(word, kHigherIsBetter) || word.ends_with("accuracy")) return Mode::max;
  return std::nullopt;
}

bool sounds_like_checkpoint(std::string_view name) {
  const auto is_in_name = [&](std::string_view word) { return has_word(name, word); };
  return std::ranges::any_of(kCounters, is_in_name) ||
         std::ranges::any_of(kCheckpointWords, is_in_name) ||
         std::ranges::any_of(words("ckz", "net", "ema", "state"), is_in_name);
}

std::optional<Counters> match_name(std::string_view pattern, std::string_view name) {
  Counters counters;
  std::vector<bool> failed;
  if (!match_from(pattern, name, 0, counters, failed)) return std::nullopt;
  return counters;
}

}  // namespace ckpt::catalog
