#include "command.h"

#include <CLI/CLI.hpp>
#include <ckpt/checkpoint.h>

#include "terminal.h"

namespace ckpt::cli {

void Command::argument(const std::string& name, std::string& value, const std::string& help) {
  app_.add_option(name, value, help)->required()->type_name("");
}

void Command::arguments(const std::string& name, std::vector<std::string>& values,
                        const std::string& help) {
  // CLI11 would read a file named "[a,b]" as a list.
  app_.add_option(
          name,
          [&values](const CLI::results_t& given) {
            values = given;
            return true;
          },
          help)
      ->required()
      ->type_name("")
      ->expected(1, -1)
      ->take_all();
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_.add_flag(names, value, help);
}

template <class Value>
void Command::option(const std::string& names, const std::string& placeholder, Value& value,
                     const std::string& help) {
  app_.add_option(names, value, help)->type_name(placeholder)->allow_extra_args(false);
}

using Text = const std::string&;
template void Command::option(Text, Text, std::string&, Text);
template void Command::option(Text, Text, std::vector<std::string>&, Text);
template void Command::option(Text, Text, std::optional<std::string>&, Text);
template void Command::option(Text, Text, std::optional<std::int64_t>&, Text);
template void Command::option(Text, Text, std::optional<double>&, Text);

void Command::threads(Work& work) {
  app_.add_option("--threads", work.threads, "Use N threads (default: every core allowed)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
}

void Command::examples(const std::vector<std::string>& lines) {
  std::string footer = "Examples:";
  for (const std::string& line : lines) footer += "\n  " + line;
  app_.footer(footer);
}

void Command::action(std::function<int()> run) {
  app_.callback([&chosen = chosen_, run = std::move(run)] { chosen = run; });
}

int run_command_line(std::span<const CommandEntry> commands, int argc, char** argv) {
  CLI::App app("Inspect, compare, convert and collect training checkpoints.", "ckpt");
  app.set_version_flag("--version", "ckpt " + std::string(version()));
  app.require_subcommand(1);
  std::function<int()> chosen;
  for (const CommandEntry& entry : commands) {
    Command command(*app.add_subcommand(entry.name, entry.summary), chosen);
    entry.define(command);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    report_error(std::string(error.what()) + "; see --help");
    return kExitError;
  }
  return chosen();
}

}  // namespace ckpt::cli
