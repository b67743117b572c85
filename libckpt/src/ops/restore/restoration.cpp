#include "ops/restore/restoration.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <exception>

#include "core/fail.h"
#include "core/text.h"
#include "ops/restore/transfer.h"

namespace ckpt {
namespace restore {
namespace {

constexpr std::string_view kPartlyOverwritten = "; the target is partly overwritten";

bool is_empty(const Node& node) {
  return node.is(Kind::null) || (node.has_items() && node.items().empty()) ||
         (node.is(Kind::map) && node.map().empty());
}

// An empty state says that a part was not set up, unless the part is a container that may shrink.
bool lacks_state(const LivePart& live, const Node& stored) {
  if (!is_empty(stored) || is_empty(live.state)) return false;
  return stored.is(Kind::null) || live.form != Stateful::Form::tensors ||
         !live.part.state->resizes("");
}

std::string contents_of(const Node& root) {
  std::vector<std::string> names;
  for (const Child& child : children(root)) {
    if (!child.is_detail) names.push_back(child.name);
  }
  return names.empty() ? "nothing" : some_of(names);
}

Node selected_root(const Checkpoint& checkpoint, const std::string& select) {
  const std::optional<Node> root = find_path(checkpoint.root, select);
  if (root) return *root;
  fail(ErrorKind::not_found, "has no '{}' to select; it holds {}", select,
       contents_of(checkpoint.root));
}

}  // namespace

Restoration::Restoration(const Survey& survey, const Checkpoint& checkpoint,
                         const RestoreOptions& options, Rules rules)
    : plan_(survey, options, rules.by_suffix), audit_(rules.audit ? checkpoint.audit : nullptr) {
  const auto for_each_step = [&](const auto& action) {
    for (Step& step : steps_) {
      naming_path(step.live->part.name, [&] { action(*step.live->part.state, step.state); });
    }
  };
  const Node root = selected_root(checkpoint, options.select);
  // Models first: other parts may follow their shapes, or start out with their tensors.
  for (const bool models : {true, false}) {
    for (const LivePart& live : survey.parts) {
      if ((live.form == Stateful::Form::weights) != models) continue;
      naming_path(live.part.name, [&] { plan_part(live, root, rules.local_parts); });
    }
  }
  plan_.settle();
  for_each_step([](Stateful& part, const Node& state) { part.check(state); });
  for_each_step([&](Stateful& part, Node& state) { state = plan_.allocate(state, part); });
}

void Restoration::plan_part(const LivePart& live, const Node& root, bool local_parts) {
  const Part& part = live.part;
  if (part.local && !local_parts) {
    plan_.report.skipped.push_back(part.name);
    return;
  }
  const std::optional<Node> stored = find_path(root, part.name);
  if (!stored || lacks_state(live, *stored)) {
    if (!part.optional) {
      fail(ErrorKind::mismatch, "this part is {}; mark it optional if it may start afresh",
           stored ? "empty in the checkpoint"
                  : "not in the checkpoint, which holds " + contents_of(root));
    }
    plan_.report.skipped.push_back(part.name);
    return;
  }
  const RestoreOptions& options = plan_.options;
  plan_.guarded = part.optional || part.local || !options.strict || options.verify_first;
  const auto plan = live.form == Stateful::Form::optimizer ? plan_optimizer : plan_tree;
  steps_.push_back({&live, plan(plan_, live, *stored)});
}

void Restoration::read(bool& touched) {
  std::vector<Fill>& fills = plan_.fills;
  const auto guarded = std::ranges::stable_partition(fills, std::not_fn(&Fill::guarded));
  const std::span<const Fill> plain(fills.begin(), guarded.begin());
  const Work& work = plan_.options.work;
  std::vector<std::string>& with_nan = plan_.report.with_nan;

  rehearse(guarded, work);
  touched = touched || std::ranges::any_of(plain, std::not_fn(&Fill::fresh));
  with_nan = transfer(plain, work);
  if (audit_) audit_();
  touched = true;
  try {
    for (std::string& path : transfer(guarded, work)) with_nan.push_back(std::move(path));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    fail(ErrorKind::io, "changed while it was read: {}", error.cause());
  }
}

RestoreReport Restoration::finish() {
  for (const auto& [live, state] : steps_) {
    try {
      live->part.state->load_state_dict(state);
    } catch (const Error& error) {
      throw partly_overwritten(error).at_path(live->part.name);
    } catch (const std::exception& error) {
      std::throw_with_nested(
          partly_overwritten({ErrorKind::mismatch, error.what()}).at_path(live->part.name));
    }
  }
  return std::move(plan_.report);
}

Error partly_overwritten(const Error& error) {
  if (error.cause().ends_with(kPartlyOverwritten)) return error;
  return Error(error.kind(), error.cause() + std::string(kPartlyOverwritten), error.system_code())
      .in_file(error.file())
      .at_path(error.path());
}

}  // namespace restore

RestoreReport load_into(const std::vector<Part>& parts, const Checkpoint& checkpoint,
                        const RestoreOptions& options) {
  const restore::Survey survey(parts);
  bool touched = false;
  try {
    restore::Restoration restoration(survey, checkpoint, options, {});
    restoration.read(touched);
    return restoration.finish();
  } catch (const Error& error) {
    const Error named = error.in_file(checkpoint.files.empty() ? "" : checkpoint.files[0].string());
    throw touched ? restore::partly_overwritten(named) : named;
  }
}

RestoreReport load_into(std::shared_ptr<Stateful> target, const std::filesystem::path& path,
                        const RestoreOptions& options) {
  return load_into({{"", std::move(target)}}, open(path), options);
}

}  // namespace ckpt
