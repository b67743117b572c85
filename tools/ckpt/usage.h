// What the commands take, for --help, shell completion and "did you mean".
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ckpt::cli {

struct Parameter {
  std::vector<std::string> names;  // {"-f", "--force"}, or a positional argument's {"PATH"}.
  std::string placeholder;         // Empty for a flag. Choices are given as "name|size".
  std::string help;

  bool is_option() const { return names.front().starts_with('-'); }
};

struct Usage {
  std::string name, summary;
  std::vector<Parameter> parameters{};
  std::vector<std::string> examples{};
};

void print_help(std::span<const Usage> commands);
void print_help(const Usage& command);

// `shell` is "bash" or "zsh".
void print_completion(std::span<const Usage> commands, const std::string& shell);

}  // namespace ckpt::cli
