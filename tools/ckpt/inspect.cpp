#include "inspect.h"

#include <ckpt/configs.h>
#include <ckpt/run.h>

#include "command.h"
#include "progress.h"
#include "run_view.h"

namespace ckpt::cli {
namespace {

struct Arguments {
  std::string path, html, sort = "name";
  Selection selection;
  std::optional<std::int64_t> depth;
  bool json = false, stats = false, all = false;
  Work work;
};

// Burn keys an optimizer's state by the parameter ids of the model that it saves beside it.
Node burn_model_beside(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  constexpr std::string_view kOptimizer = "optim-";
  std::string name = path.filename();
  const std::size_t position = name.rfind(kOptimizer);
  if (!checkpoint.metadata.find("burn") || position == name.npos) return {};
  name.replace(position, kOptimizer.size(), "model-");
  try {
    return open(path.parent_path() / name).root;
  } catch (const Error&) {
    return {};  // The state then goes without names.
  }
}

void inspect_run(const Arguments& arguments) {
  if (!arguments.html.empty() || !arguments.selection.empty()) {
    throw Error(
        ErrorKind::mismatch,
        "--html and --select need one checkpoint; add @latest or @best to the directory's name")
        .in_file(arguments.path);
  }
  print_run(arguments.path, {arguments.json, arguments.stats, arguments.work});
}

void inspect_checkpoint(const std::filesystem::path& path, const Arguments& arguments) {
  const bool draws = !arguments.html.empty();
  if (draws) require_replaceable_page(arguments.html);
  Checkpoint checkpoint = open(path);
  unwrap_configs(checkpoint.root);
  require_matches(arguments.selection, {&checkpoint.root, 1});

  std::optional<ProgressBar> bar("reading");
  const Inventory inventory(checkpoint,
                            {arguments.selection, arguments.stats || draws,
                             burn_model_beside(path, checkpoint), bar->watch(arguments.work)});
  bar.reset();

  const Inspection inspection{.name = path,
                              .checkpoint = checkpoint,
                              .inventory = inventory,
                              .statistics = arguments.stats,
                              .selected = !arguments.selection.include.empty(),
                              .all = arguments.all,
                              .by_size = arguments.sort == "size",
                              .depth = arguments.depth ? *arguments.depth : kUnlimited};
  if (draws) write_page(arguments.html, Page::inspect, report_of(inspection));
  if (arguments.json) {
    print_json(report_of(inspection));
  } else {
    print_summary(inspection);
  }
}

int inspect(const Arguments& arguments) {
  if (arguments.sort != "name" && arguments.sort != "size") {
    throw Error(ErrorKind::mismatch, "--sort takes name or size, not " + arguments.sort);
  }
  if (arguments.depth.value_or(1) < 1) throw Error(ErrorKind::mismatch, "--depth starts at 1");
  const std::filesystem::path path = resolve(arguments.path);
  if (is_run_directory(path)) {
    inspect_run(arguments);
  } else {
    inspect_checkpoint(path, arguments);
  }
  return kExitFine;
}

}  // namespace

void define_inspect(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.argument("PATH", arguments->path,
                   "A checkpoint, a run directory, DIR@best, DIR@latest or DIR@STEP");
  command.flag("--stats", arguments->stats,
               "Read the tensors: ranges, histograms, NaN and other findings");
  command.option("--select", "PATH", arguments->selection.include,
                 "Show only this path or glob, with the values of small tensors");
  command.option("--exclude", "PATH", arguments->selection.exclude, "Leave out this path or glob");
  command.option("--depth", "N", arguments->depth, "Show N levels of names, which end at / or .");
  command.flag("--all", arguments->all, "Show every row, with no layers folded");
  command.option("--sort", "name|size", arguments->sort, "Order the rows (default: name)");
  command.flag("--json", arguments->json, "Print one JSON object");
  command.option("--html", "FILE", arguments->html,
                 "Also write a page with a treemap and histograms");
  command.threads(arguments->work);
  command.examples(
      {"ckpt inspect run/epoch-3.pt", "ckpt inspect run/epoch-3.pt --select optimizer/param_groups",
       "ckpt inspect model.safetensors --stats --html model.html", "ckpt inspect run --stats"});
  command.action([arguments] { return inspect(*arguments); });
}

}  // namespace ckpt::cli
