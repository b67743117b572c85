#include <ckpt/recover.h>
#include <ckpt/run.h>
#include <fmt/core.h>

#include "command.h"
#include "figures.h"
#include "progress.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

struct Arguments {
  std::string source, destination;
  Work work;
};

int run(const Arguments& arguments) {
  if (arguments.destination == "-") {
    throw Error(ErrorKind::mismatch,
                "DST must be a file, since the report goes to standard output");
  }
  const Recovery recovery = [&] {
    ProgressBar bar(arguments.source);
    return recover(resolve(arguments.source), arguments.destination, bar.watch(arguments.work));
  }();
  for (const std::string& path : recovery.lost) print_line("lost " + printable(path));
  if (!recovery.tree_is_whole)
    print_line("lost the end of the tree, and whatever tensors it named");
  print_line(fmt::format("saved {} to {}, lost {}", counted(recovery.saved_count, "tensor"),
                         printable(arguments.destination), recovery.lost.size()));
  return recovery.lost_anything() ? kExitFindings : kExitFine;
}

}  // namespace

void define_recover(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.argument("SRC", arguments->source, "A truncated or damaged ckz file");
  command.argument("DST", arguments->destination, "A new file for the intact tensors");
  command.threads(arguments->work);
  command.examples({"ckpt recover run/step-9000.ckz salvaged.ckz"});
  command.action([arguments] { return run(*arguments); });
}

}  // namespace ckpt::cli
