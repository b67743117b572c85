#include "command.h"

#include <CLI/CLI.hpp>
#include <ckpt/checkpoint.h>

#include <algorithm>
#include <sstream>

#include "suggest.h"
#include "terminal.h"
#include "usage.h"

namespace ckpt::cli {
namespace {

using Words = std::vector<std::string>;

// CLI11 takes "[a,b]" for a list, but here it is a file's name or a glob. So such words pass
// through it with a NUL at their end, which no argument can have.
std::string shielded(const std::string& word) { return word.ends_with(']') ? word + '\0' : word; }
std::string unshielded(const std::string& word) { return word.substr(0, word.find('\0')); }

void define_completion(Command& command, std::span<const Usage> usages) {
  const auto shell = std::make_shared<std::string>();
  command.argument("SHELL", *shell, "bash or zsh");
  command.examples({"source <(ckpt completion bash)", "ckpt completion zsh > ~/.zfunc/_ckpt"});
  command.action([shell, usages] {
    print_completion(usages, *shell);
    return kExitFine;
  });
}

std::string explain_command(const std::string& typed, std::span<const Usage> usages) {
  Words names{"--help", "--version"};
  for (const Usage& usage : usages) names.push_back(usage.name);
  std::string hint = suggest(typed, names);
  if (hint.empty() && typed.find_first_of("./") != typed.npos)
    hint = "; did you mean ckpt inspect " + typed + '?';
  return "no such command: " + typed + (hint.empty() ? "; see ckpt --help" : hint);
}

// A mistyped option is the likely cause of whatever else the parser stumbled over.
std::string explain_arguments(const Words& words, const Usage& usage,
                              const std::string& complaint) {
  const std::string see_help = "; see ckpt " + usage.name + " --help";
  Words options;
  for (const Parameter& parameter : usage.parameters) {
    if (parameter.is_option()) options.push_back(parameter.names.back());
  }
  for (const std::string& word : words) {
    if (word == "--") break;
    const std::string typed = word.substr(0, word.find('='));
    if (!typed.starts_with("--") || std::ranges::count(options, typed) > 0) continue;
    const std::string hint = suggest(typed, options);
    return "no such option: " + typed + (hint.empty() ? see_help : hint);
  }
  return complaint + see_help;
}

}  // namespace

void Command::describe(const std::string& names, const std::string& placeholder,
                       const std::string& help) {
  Parameter& parameter = usage_.parameters.emplace_back(Parameter{{}, placeholder, help});
  std::istringstream list(names);
  for (std::string name; std::getline(list, name, ',');) parameter.names.push_back(name);
}

void Command::argument(const std::string& name, std::string& value, const std::string& help) {
  describe(name, "", help);
  app_.add_option(name, value)->transform(unshielded)->required();
}

void Command::arguments(const std::string& name, std::vector<std::string>& values,
                        const std::string& help) {
  describe(name + "...", "", help);
  app_.add_option(name, values)->transform(unshielded)->required();
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  describe(names, "", help);
  app_.add_flag(names, value);
}

template <class Value>
void Command::option(const std::string& names, const std::string& placeholder, Value& value,
                     const std::string& help) {
  describe(names, placeholder, help);
  app_.add_option(names, value)
      ->transform(unshielded)
      ->type_name(placeholder)
      ->allow_extra_args(false);
}

using Text = const std::string&;
template void Command::option(Text, Text, std::string&, Text);
template void Command::option(Text, Text, std::vector<std::string>&, Text);
template void Command::option(Text, Text, std::optional<std::string>&, Text);
template void Command::option(Text, Text, std::optional<std::int64_t>&, Text);
template void Command::option(Text, Text, std::optional<double>&, Text);

void Command::threads(Work& work) {
  describe("--threads", "N", "Use N threads (default: every core allowed)");
  app_.add_option("--threads", work.threads)
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
}

void Command::examples(const std::vector<std::string>& lines) { usage_.examples = lines; }

void Command::action(std::function<int()> run) {
  app_.callback([&chosen = chosen_, run = std::move(run)] { chosen = run; });
}

int run_command_line(std::span<const CommandEntry> commands, int argc, char** argv) {
  CLI::App app("", "ckpt");
  app.set_version_flag("--version", "ckpt " + std::string(version()));
  app.require_subcommand(1);
  std::function<int()> chosen;
  std::vector<Usage> usages(commands.size() + 1);
  const auto add = [&](Usage& usage, const char* name, const char* summary, const auto& define) {
    usage = {name, summary};
    Command command(*app.add_subcommand(name), usage, chosen);
    define(command);
    usage.parameters.push_back({{"-h", "--help"}, "", "Show this"});
  };
  for (std::size_t i = 0; i < commands.size(); ++i) {
    add(usages[i], commands[i].name, commands[i].summary, commands[i].define);
  }
  add(usages.back(), "completion", "Print a script that completes commands and options in a shell",
      [&](Command& command) { define_completion(command, usages); });

  const Words words(argv + 1, argv + argc);
  if (words.empty()) {
    print_help(usages);
    return kExitError;
  }
  const auto usage = std::ranges::find(usages, words.front(), &Usage::name);
  try {
    Words reversed(words.size());
    std::ranges::transform(words, reversed.rbegin(), shielded);
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    usage == usages.end() ? print_help(usages) : print_help(*usage);
    return kExitFine;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    report_error(usage == usages.end() ? explain_command(words.front(), usages)
                                       : explain_arguments(words, *usage, error.what()));
    return kExitError;
  }
  return chosen();
}

}  // namespace ckpt::cli
