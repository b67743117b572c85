// What a command needs from the argument parser. Only command.cpp pays for compiling CLI11.
#pragma once

#include <ckpt/source.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace ckpt::cli {

struct Usage;

inline constexpr int kExitFine = 0;
inline constexpr int kExitFindings = 1;  // Differences, damage or loss.
inline constexpr int kExitError = 2;

// `names` is as in "-f,--force". The variables must live as long as the action.
class Command {
 public:
  Command(CLI::App& app, Usage& usage, std::function<int()>& chosen)
      : app_(app), usage_(usage), chosen_(chosen) {}

  void argument(const std::string& name, std::string& value, const std::string& help);
  void arguments(const std::string& name, std::vector<std::string>& values,
                 const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  // `Value` is std::string, or a std::vector of them, or a std::optional of std::string,
  // std::int64_t or double.
  template <class Value>
  void option(const std::string& names, const std::string& placeholder, Value& value,
              const std::string& help);
  void threads(Work& work);
  void examples(const std::vector<std::string>& lines);
  // Returns the exit status; an exception means kExitError.
  void action(std::function<int()> run);

 private:
  void describe(const std::string& names, const std::string& placeholder, const std::string& help);

  CLI::App& app_;
  Usage& usage_;
  std::function<int()>& chosen_;
};

struct CommandEntry {
  const char* name;
  const char* summary;
  void (*define)(Command&);
};

// Parses the arguments and runs the chosen command.
int run_command_line(std::span<const CommandEntry> commands, int argc, char** argv);

void define_inspect(Command& command);
void define_convert(Command& command);
void define_diff(Command& command);
void define_verify(Command& command);
void define_recover(Command& command);
void define_gc(Command& command);
void define_pin(Command& command);
void define_unpin(Command& command);

}  // namespace ckpt::cli
