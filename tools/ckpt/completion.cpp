#include <ckpt/checkpoint.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "terminal.h"
#include "usage.h"

namespace ckpt::cli {
namespace {

// The words that an option takes, with spaces between; empty if they cannot be listed.
std::string choices_of(const Parameter& parameter) {
  std::string words = parameter.is_option() ? parameter.placeholder : parameter.names.front();
  if (words == "SHELL") return "bash zsh";
  if (words == "FORMAT") {
    std::vector<std::string_view> names;
    for (const Format format : writable_formats()) names.push_back(name(format));
    return fmt::format("{}", fmt::join(names, " "));
  }
  if (words.find('|') == words.npos) return {};
  std::ranges::replace(words, '|', ' ');
  return words;
}

// Where this offers nothing, bash offers file names.
void print_for_bash(std::span<const Usage> commands) {
  print_line(R"(_ckpt() {
  local word=${COMP_WORDS[COMP_CWORD]} words=
  case "${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]} $word" in)");
  std::vector<std::string> names;
  for (const Usage& command : commands) {
    names.push_back(command.name);
    std::vector<std::string> options;
    for (const Parameter& parameter : command.parameters) {
      if (parameter.is_option()) options.push_back(parameter.names.back());
      const std::string choices = choices_of(parameter);
      if (choices.empty()) continue;
      const std::string& before = parameter.is_option() ? parameter.names.back() : command.name;
      print_line(fmt::format("    '{} {} '*) words='{}' ;;", command.name, before, choices));
    }
    print_line(
        fmt::format("    '{} '*' -'*) words='{}' ;;", command.name, fmt::join(options, " ")));
  }
  print_line(fmt::format(R"(  esac
  if ((COMP_CWORD == 1)); then words='{} --help --version'; fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -o bashdefault -F _ckpt ckpt)",
                         fmt::join(names, " ")));
}

// For the inside of single quotes, in a specification of _arguments.
std::string escaped_for_zsh(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == ':') escaped += '\\';
    escaped += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  }
  return escaped;
}

std::string zsh_specification(const Parameter& parameter) {
  const std::string choices = choices_of(parameter);
  const bool takes_file =
      !parameter.is_option() || parameter.placeholder == "FILE" || parameter.placeholder == "DIR";
  const std::string action = !choices.empty() ? '(' + choices + ')' : takes_file ? "_files" : " ";
  const std::string& name = parameter.names.back();
  if (!parameter.is_option())
    return fmt::format("'{}:{}:{}'", name.ends_with("...") ? "*" : "", name, action);
  return fmt::format(
      "'*{}[{}]{}'", name, escaped_for_zsh(parameter.help),
      parameter.placeholder.empty() ? "" : ':' + parameter.placeholder + ':' + action);
}

void print_for_zsh(std::span<const Usage> commands) {
  print_line("#compdef ckpt\n_ckpt() {\n  local -a subcommands=(");
  for (const Usage& command : commands) {
    print_line(fmt::format("    '{}:{}'", command.name, escaped_for_zsh(command.summary)));
  }
  print_line(R"(  )
  if ((CURRENT == 2)); then _describe command subcommands; return; fi
  shift words
  ((CURRENT--))
  case $words[1] in)");
  for (const Usage& command : commands) {
    std::vector<std::string> specifications;
    specifications.reserve(command.parameters.size());
    for (const Parameter& parameter : command.parameters) {
      specifications.push_back(zsh_specification(parameter));
    }
    print_line(fmt::format("    {}) _arguments \\\n      {} ;;", command.name,
                           fmt::join(specifications, " \\\n      ")));
  }
  print_line(R"(  esac
}
if [[ $funcstack[1] == _ckpt ]]; then _ckpt "$@"; else compdef _ckpt ckpt; fi)");
}

}  // namespace

void print_completion(std::span<const Usage> commands, const std::string& shell) {
  if (shell != "bash" && shell != "zsh") {
    throw Error(ErrorKind::mismatch, "there is completion for bash and zsh, but not for " + shell);
  }
  (shell == "bash" ? print_for_bash : print_for_zsh)(commands);
}

}  // namespace ckpt::cli
