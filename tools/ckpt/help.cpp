#include <fmt/ranges.h>

#include <algorithm>

#include "terminal.h"
#include "usage.h"

namespace ckpt::cli {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

void print_rows(std::string_view title, const Rows& rows) {
  std::size_t width = 0;
  for (const auto& [term, help] : rows) width = std::max(width, term.size());
  print_line("");
  print_line(title, Style::bold);
  for (const auto& [term, help] : rows) {
    print_wrapped(fmt::format("  {:<{}}  {}", term, width, help), Style::plain,
                  std::string(width + 4, ' '));
  }
}

void print_examples(const std::vector<std::string>& examples) {
  print_line("");
  print_line("Examples:", Style::bold);
  for (const std::string& example : examples) print_wrapped("  " + example, Style::plain, "      ");
}

}  // namespace

void print_help(std::span<const Usage> commands) {
  print_wrapped("Inspect, compare, convert and collect training checkpoints.");
  print_line("\nUsage: ckpt COMMAND [OPTIONS]");
  Rows rows;
  for (const Usage& command : commands) rows.emplace_back(command.name, command.summary);
  print_rows("Commands:", rows);
  print_rows("Options:", {{"-h, --help", "Show this, or after a command, its options"},
                          {"--version", "Show the version"}});
  print_examples({"ckpt inspect run/epoch-3.pt", "ckpt convert run/epoch-3.pt --to ckz",
                  "ckpt diff run/epoch-2.pt run/epoch-3.ckz", "ckpt gc run --keep 2"});
}

void print_help(const Usage& command) {
  std::string synopsis = "Usage: ckpt " + command.name;
  Rows arguments, options;
  for (const Parameter& parameter : command.parameters) {
    const auto& [names, placeholder, help] = parameter;
    (parameter.is_option() ? options : arguments)
        .emplace_back(fmt::format("{}{}{}", fmt::join(names, ", "), placeholder.empty() ? "" : " ",
                                  placeholder),
                      help);
    if (!parameter.is_option()) synopsis += ' ' + names.front();
  }
  print_wrapped(command.summary + '.');
  print_line("");
  print_wrapped(synopsis + " [OPTIONS]");
  print_rows("Arguments:", arguments);
  print_rows("Options:", options);
  print_examples(command.examples);
}

}  // namespace ckpt::cli
