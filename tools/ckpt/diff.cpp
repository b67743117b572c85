#include "diff.h"

#include <ckpt/configs.h>
#include <ckpt/run.h>

#include <cmath>

#include "command.h"
#include "progress.h"

namespace ckpt::cli {
namespace {

struct Arguments {
  std::string a, b, select_a, select_b, html;
  Selection selection;
  std::optional<double> atol, rtol;
  bool all = false, quiet = false, json = false;
  Work work;
};

Operand operand(const std::string& name, Checkpoint checkpoint, const std::string& pattern) {
  unwrap_configs(checkpoint.root);
  std::string subtree;
  if (!pattern.empty()) {
    try {
      auto [path, node] = select(checkpoint.root, {{pattern}});
      checkpoint.root = std::move(node);
      subtree = std::move(path);
    } catch (const Error& error) {
      throw error.in_file(name);
    }
  }
  Anatomy anatomy(checkpoint);
  return {name, std::move(checkpoint), std::move(anatomy), std::move(subtree)};
}

double tolerance(const std::optional<double>& given, const std::string& flag) {
  const double value = given.value_or(0);
  if (value >= 0 && std::isfinite(value)) return value;
  throw Error(ErrorKind::mismatch, flag + " takes a finite number that is not negative");
}

int compare(const Arguments& arguments) {
  DiffOptions options{tolerance(arguments.atol, "--atol"), tolerance(arguments.rtol, "--rtol"),
                      arguments.selection};
  if (!arguments.html.empty()) require_replaceable_page(arguments.html);
  const std::filesystem::path path_a = resolve(arguments.a), path_b = resolve(arguments.b);
  // Opened once, a file can be compared with itself even if it comes from a pipe.
  const Checkpoint first = open(path_a);
  const Operand a = operand(path_a, first, arguments.select_a);
  const Operand b = operand(path_b, path_b == path_a ? first : open(path_b), arguments.select_b);
  require_matches(arguments.selection, std::array{a.checkpoint.root, b.checkpoint.root});

  std::optional<ProgressBar> bar("comparing");
  options.work = arguments.quiet ? arguments.work : bar->watch(arguments.work);
  const Diff result = diff(a.checkpoint.root, b.checkpoint.root, options);
  bar.reset();

  const Comparison comparison{a, b, result};
  if (!arguments.html.empty()) write_page(arguments.html, Page::diff, report_of(comparison));
  if (arguments.json) {
    print_json(report_of(comparison));
  } else if (!arguments.quiet) {
    print_summary(comparison, arguments.all);
  }
  return result.differs() ? kExitFindings : kExitFine;
}

}  // namespace

void define_diff(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.argument("A", arguments->a, "A checkpoint, DIR@best, DIR@latest or DIR@STEP");
  command.argument("B", arguments->b, "Another, in any format");
  command.option("--atol", "X", arguments->atol,
                 "Values are the same if |a - b| <= atol + rtol * |b|");
  command.option("--rtol", "X", arguments->rtol, "Both are 0 by default");
  command.option("--select", "PATH", arguments->selection.include,
                 "Compare only this path or glob");
  command.option("--exclude", "PATH", arguments->selection.exclude, "Leave out this path or glob");
  command.option("--select-a", "PATH", arguments->select_a, "Take this subtree as the whole of A");
  command.option("--select-b", "PATH", arguments->select_b, "Take this subtree as the whole of B");
  command.flag("--all", arguments->all, "Show a row for every tensor");
  command.flag("-q,--quiet", arguments->quiet, "Only exit: 0 the same, 1 different, 2 error");
  command.flag("--json", arguments->json, "Print one JSON object");
  command.option("--html", "FILE", arguments->html,
                 "Also write a page with a heat map of the drift");
  command.threads(arguments->work);
  command.examples({"ckpt diff run/epoch-3.pt run/epoch-4.pt",
                    "ckpt diff run@best run@latest --select model --html drift.html",
                    "ckpt diff last.pt last.pt --select-a model --select-b ema",
                    "ckpt diff ours.ckz theirs.safetensors --atol 1e-6 --quiet"});
  command.action([arguments] { return compare(*arguments); });
}

}  // namespace ckpt::cli
