#include <ckpt/checkpoint.h>
#include <ckpt/run.h>
#include <fmt/core.h>

#include <algorithm>

#include "command.h"
#include "figures.h"
#include "progress.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

struct Arguments {
  std::vector<std::string> paths;
  Work work;
};

void print_intact(const std::string& path, const Verdict& verdict) {
  print_line(fmt::format(
      "{}: ok ({}, {}{})", printable(path), name(*verdict.format),
      counted(verdict.tensor_count, "tensor"),
      verdict.checksummed ? "" : "; it has no checksums, so only its structure was checked"));
  if (verdict.with_nan.empty()) return;
  report_warning(fmt::format("{}: NaN in {}, first in {}", path,
                             counted(verdict.with_nan.size(), "tensor"), verdict.with_nan.front()));
}

int verify_one(std::string path, const Work& work) {
  try {
    path = resolve(path);
    const Verdict verdict = [&] {
      ProgressBar bar(path);
      return verify(path, bar.watch(work));
    }();
    if (verdict.damage.empty()) {
      print_intact(path, verdict);
      return kExitFine;
    }
    print_line(printable(path) + ": DAMAGED");
    for (const Error& damage : verdict.damage) report_error(damage.in_file(path).what());
    return kExitFindings;
  } catch (const Error& error) {
    // What is no readable checkpoint fails the check; what could not be read was not checked.
    const bool fails_check = error.kind() == ErrorKind::unsupported;
    if (fails_check) print_line(printable(path) + ": UNREADABLE");
    report_failure(error);
    return fails_check ? kExitFindings : kExitError;
  }
}

}  // namespace

void define_verify(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.arguments("PATH", arguments->paths,
                    "Checkpoints, or DIR@latest, DIR@best or DIR@STEP; - is standard input");
  command.threads(arguments->work);
  command.examples({"ckpt verify run/*.ckz", "cat model.ckz | ckpt verify -"});
  command.action([arguments] {
    int status = kExitFine;
    for (const std::string& path : arguments->paths) {
      status = std::max(status, verify_one(path, arguments->work));
    }
    return status;
  });
}

}  // namespace ckpt::cli
