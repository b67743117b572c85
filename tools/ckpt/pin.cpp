#include <ckpt/run.h>

#include "command.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

void define(Command& command, bool (*change)(const std::filesystem::path&), const char* changed,
            const char* unchanged) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  command.arguments("PATH", *paths, "Checkpoints, or DIR@latest, DIR@best or DIR@STEP");
  command.action([=] {
    for (const std::string& given : *paths) {
      const std::filesystem::path path = resolve(given);
      print_line(printable(path.string()) + ": " + (change(path) ? changed : unchanged));
    }
    return kExitFine;
  });
}

}  // namespace

void define_pin(Command& command) {
  define(command, pin, "pinned", "already pinned");
  command.examples({"ckpt pin run/step-7000.ckz", "ckpt pin run@best"});
}

void define_unpin(Command& command) {
  define(command, unpin, "unpinned", "was not pinned");
  command.examples({"ckpt unpin run@7000"});
}

}  // namespace ckpt::cli
