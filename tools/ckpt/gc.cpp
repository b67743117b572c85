#include <ckpt/json.h>
#include <ckpt/retention.h>
#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "command.h"
#include "figures.h"
#include "progress.h"
#include "report.h"
#include "run_text.h"
#include "terminal.h"

namespace ckpt::cli {
namespace {

struct Arguments {
  std::string directory, metric;
  std::optional<std::int64_t> keep, keep_best, keep_every;
  std::optional<std::string> mode, keep_within;
  bool recursive = false, json = false;
  CollectOptions options;
};

std::uint64_t at_least(std::int64_t least, std::int64_t value, std::string_view flag) {
  if (value >= least) return value;
  throw Error(ErrorKind::mismatch,
              fmt::format("{} {} is refused; it must be at least {}", flag, value, least));
}

Policy policy_of(const Arguments& given) {
  if (!given.keep && given.keep_best.value_or(0) == 0 && !given.keep_every && !given.keep_within) {
    throw Error(ErrorKind::mismatch, "say what to keep, as in --keep 2; see --help");
  }
  Policy policy{.keep = at_least(1, given.keep.value_or(1), "--keep"), .metric = given.metric};
  if (given.keep_best) policy.keep_best = at_least(0, *given.keep_best, "--keep-best");
  if (given.keep_every) policy.keep_every = at_least(1, *given.keep_every, "--keep-every");
  if (given.keep_within) policy.keep_within = parse_duration(*given.keep_within);
  if (given.mode) policy.mode = mode_named(*given.mode);
  return policy;
}

std::string describe(const Arguments& given, const Policy& policy) {
  std::string text = fmt::format("keep the newest {}", policy.keep);
  if (const std::uint64_t best = policy.keep_best.value_or(1); best > 0) {
    const bool as_recorded = policy.metric.empty() && !policy.mode;
    text += fmt::format(", the best {} by {}", best,
                        as_recorded ? "what the run recorded" : given.mode.value_or(""));
    if (policy.mode && !policy.metric.empty()) text += ' ';
    text += policy.metric;
  }
  if (given.keep_every) text += fmt::format(", every multiple of {}", policy.keep_every);
  if (given.keep_within) text += ", all of the last " + *given.keep_within;
  return text;
}

Node decisions_to_json(const Plan& plan, bool keep) {
  std::vector<Node> rows;
  for (const Decision& decision : plan.decisions) {
    if (decision.keep != keep) continue;
    Map row = entry_to_json(decision.entry, decision.series);
    row.set("reasons", list_of(decision.reasons));
    rows.emplace_back(std::move(row));
  }
  return Node::list(std::move(rows));
}

void print_json(const Arguments& given, const Policy& policy, const Collection& result) {
  const Plan& plan = result.outcome.plan;
  std::vector<std::string> leftovers, failures;
  leftovers.reserve(plan.leftovers.size());
  failures.reserve(result.outcome.failures.size());
  for (const Leftover& leftover : plan.leftovers) leftovers.push_back(leftover.name);
  for (const Error& failure : result.outcome.failures) failures.emplace_back(failure.what());
  const Map rules{{"keep", policy.keep},
                  {"keep_best", policy.keep_best.value_or(1)},
                  {"metric", or_null(policy.metric)},
                  {"mode", policy.mode ? Node(name(*policy.mode)) : Node()},
                  {"keep_every", policy.keep_every},
                  {"keep_within", policy.keep_within.count()}};
  print_line(to_json(Map{{"directory", given.directory},
                         {"layout", layouts_in(result.catalog)},
                         {"policy", rules},
                         {"dry_run", given.options.dry_run},
                         {"keep", decisions_to_json(plan, true)},
                         {"remove", decisions_to_json(plan, false)},
                         {"leftovers", list_of(leftovers)},
                         {"freed_bytes", plan.freed_bytes()},
                         {"warnings", list_of(plan.warnings)},
                         {"failures", list_of(failures)}}));
}

struct Row {
  std::string name;
  std::uint64_t size;
  std::string reasons;
};

// Newest first within each series.
std::vector<Row> rows_of(const Plan& plan, bool keep) {
  std::vector<Row> rows;
  for (auto decision = plan.decisions.rbegin(); decision != plan.decisions.rend(); ++decision) {
    if (decision->keep != keep) continue;
    rows.push_back({title_of(decision->entry), decision->entry.size(),
                    fmt::format("{}", fmt::join(decision->reasons, ", "))});
  }
  return rows;
}

// Not a Table, which would shorten the record of what was removed to fit the terminal.
void print_rows(const std::vector<Row>& rows) {
  std::size_t width = 0;
  for (const Row& row : rows) width = std::max(width, printable(row.name).size());
  for (const Row& row : rows) {
    print_line(fmt::format("  {:<{}} {:>10}  {}", printable(row.name), width, human_bytes(row.size),
                           printable(row.reasons)));
  }
}

void print_text(const Arguments& given, const Policy& policy, const Collection& result) {
  const Plan& plan = result.outcome.plan;
  const std::string layouts = layouts_in(result.catalog);
  print_line(printable(given.directory + ": " + (layouts.empty() ? "no checkpoints" : layouts)));
  print_line(printable("policy: " + describe(given, policy)));
  const std::vector<Row> kept = rows_of(plan, true);
  print_line(fmt::format("keep {}", kept.size()), Style::bold);
  print_rows(kept);

  std::vector<Row> removed = rows_of(plan, false);
  for (const Leftover& leftover : plan.leftovers) {
    removed.push_back({leftover.name, leftover.size, "left by an interrupted job"});
  }
  print_line(fmt::format("{} {}, freeing {}", given.options.dry_run ? "would remove" : "removed",
                         removed.size(), human_bytes(plan.freed_bytes())),
             Style::bold);
  print_rows(removed);
}

// Returns the exit status.
int report_trouble(const Collection& result) {
  const std::vector<Decision>& decisions = result.outcome.plan.decisions;
  const auto count = [&](auto test) {
    return std::ranges::count_if(decisions, [&](const Decision& one) { return test(one.entry); });
  };
  const bool none_counted = count([](const RunEntry& entry) { return !entry.named; }) == 0;
  const bool all_damaged =
      count([](const RunEntry& entry) { return entry.usable(); }) == 0 &&
      count([](const RunEntry& entry) { return entry.condition == Condition::damaged; }) > 0;

  for (const std::string& warning : result.outcome.plan.warnings) report_warning(warning);
  for (const std::string& sentence : result.catalog.unsupported) {
    (none_counted ? report_error : report_warning)(sentence);
  }
  if (none_counted && result.catalog.unsupported.empty()) {
    report_warning(
        "found no numbered checkpoints; --pattern describes other names, and --recursive looks "
        "into folders");
  }
  if (all_damaged) report_error(result.catalog.directory.string() + ": no checkpoint is intact");
  for (const Error& failure : result.outcome.failures) report_error(failure.what());
  const bool refused = none_counted && !result.catalog.unsupported.empty();
  return refused || all_damaged || !result.outcome.failures.empty() ? kExitError : kExitFine;
}

int run(const Arguments& given) {
  const Policy policy = policy_of(given);
  const Collection result = [&] {
    ProgressBar bar("verifying");
    CollectOptions options = given.options;
    options.catalog.reach = given.recursive ? Reach::recursive : Reach::customary;
    options.catalog.work = bar.watch(options.catalog.work);
    return collect(given.directory, policy, options);
  }();
  (given.json ? print_json : print_text)(given, policy, result);
  return report_trouble(result);
}

}  // namespace

void define_gc(Command& command) {
  const auto given = std::make_shared<Arguments>();
  command.argument("DIR", given->directory, "A run directory, of any known framework");
  command.option("--keep", "N", given->keep, "Keep the newest N of each series (at least 1)");
  command.option("--keep-best", "N", given->keep_best, "Keep the best N too (default: 1)");
  command.option("--metric", "NAME", given->metric,
                 "Rank by this (default: what the run recorded)");
  command.option("--mode", "min|max", given->mode, "Whether lower or higher is better");
  command.option("--keep-every", "STEPS", given->keep_every,
                 "Keep steps that are multiples of this");
  command.option("--keep-within", "TIME", given->keep_within, "Keep all younger than 12h, 3d, ...");
  command.option("--pattern", "NAME", given->options.catalog.pattern,
                 "Collect only names like 'net-{step}-*.h5'");
  command.flag("-r,--recursive", given->recursive, "Collect every run beneath DIR");
  command.flag("--as-one-run", given->options.catalog.as_one_run,
               "Count Lightning's version_N folders together");
  command.flag("-n,--dry-run", given->options.dry_run, "Show the plan and remove nothing");
  command.flag("--json", given->json, "Print one JSON object");
  command.threads(given->options.catalog.work);
  command.examples({"ckpt gc run --keep 2 --dry-run",
                    "ckpt gc run --keep 2 --keep-best 3 --metric val_loss --mode min",
                    "ckpt gc experiments --recursive --keep 1 --keep-within 2d"});
  command.action([given] { return run(*given); });
}

}  // namespace ckpt::cli
