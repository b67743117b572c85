// Frameworks in which many processes write one directory for each checkpoint.
#include <algorithm>

#include "core/fail.h"
#include "run/catalog/layouts/layout.h"
#include "run/catalog/values.h"

namespace ckpt::catalog {
namespace {

// The pointer is written last, so whatever lies beyond it may lack files.
void mark_beyond(std::int64_t committed, std::string_view pointer, Series& series) {
  for (RunEntry& entry : series.entries) {
    if (entry.step == committed) {
      entry.declared_latest = true;
      add_new(entry.holds, {fmt::format("target of {}", pointer)});
    } else if (entry.step > committed) {
      mark_unfinished(entry, fmt::format("it is newer than what \"{}\" names", pointer));
    }
  }
}

void mark_missing_ranks(const Folder& folder, Series& series) {
  const auto rank_count = [&](const RunEntry& entry) {
    return std::ranges::count_if(folder.find(entry.name)->children, [](const std::string& child) {
      return child.find("_rank_") != child.npos;
    });
  };
  mark_lesser(series, rank_count, 1, "it has fewer ranks than the others");
}

bool is_by_deepspeed(const Item& item) {
  return item.has_child("*mp_rank_*_model_states.pt") ||
         item.has_child("*mp_rank_*_optim_states.pt");
}

bool has_orbax_mark(const Item& item) {
  return item.has_child("_CHECKPOINT_METADATA") || item.has_child("commit_success.txt");
}

void read_orbax_metrics(const Folder& folder, Series& series) {
  for (RunEntry& entry : series.entries) {
    if (!entry.usable()) continue;
    const io::Path directory = folder.path / base_name(entry.name);
    try {
      const Node metadata = read_json(directory / "_CHECKPOINT_METADATA");
      const Node* commit =
          metadata.is(Kind::map) ? metadata.find("commit_timestamp_nsecs") : nullptr;
      if (commit && commit->is(Kind::null)) mark_unfinished(entry, "it was never committed");
      entry.metrics = metrics_in(read_json(directory / "metrics" / "metrics"));
      entry.metrics.merge(metrics_in(field(metadata, "metrics")));
    } catch (const Error& error) {
      entry.condition = Condition::unreadable;
      entry.problem = error.cause();
    }
    if (entry.metrics.empty()) continue;
    series.doubt = "Orbax records metrics, but not which of them decides the best";
  }
}

}  // namespace

// "TAG/", usually "global_stepN/", and the tag in "latest".
std::optional<Layout> deepspeed(const Folder& folder) {
  if (!folder.any(is_by_deepspeed)) return std::nullopt;
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    if (!is_by_deepspeed(item)) return std::nullopt;
    Claim claim = claim_by_name(item.name);
    if (!item.has_child("*_model_states.pt")) claim.unfinished = "its model states are missing";
    return claim;
  };
  const auto annotate = [&folder](Series& series) {
    const std::string latest = read_pointer(folder, "latest");
    for (RunEntry& entry : series.entries) {
      const Item& item = *folder.find(entry.name);
      // Without ZeRO the optimizer lies among the model states.
      entry.resumable = true;
      if (item.name == latest && entry.step) mark_beyond(*entry.step, "latest", series);
    }
    mark_missing_ranks(folder, series);
  };
  return Layout{"DeepSpeed", claim_of, annotate};
}

// "iter_NNNNNNN/", and the iteration in a tracker file.
std::optional<Layout> megatron(const Folder& folder) {
  constexpr std::string_view kTracker = "latest_checkpointed_iteration.txt";
  constexpr std::string_view kTrainState = "latest_train_state.pt";
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    const std::optional<Counters> iteration = match_name("iter_{step}", item.name);
    if (!iteration || !item.is_directory()) return std::nullopt;
    Claim claim{.series = "iter_*", .order = *iteration};
    if (!item.has_child("mp_rank_*") && !item.has_child("metadata.json")) {
      claim.unfinished = "it has neither ranks nor metadata.json";
    }
    return claim;
  };
  const bool present =
      folder.find(kTracker) || folder.find(kTrainState) || folder.any([&](const Item& item) {
        return claim_of(item) && item.has_child("mp_rank_{step}");
      });
  if (!present) return std::nullopt;
  const auto annotate = [&folder, kTracker, kTrainState](Series& series) {
    const auto tracked = parse_number<std::int64_t>(read_pointer(folder, kTracker));
    const Item* state = folder.find(kTrainState);
    if (state && state->opened() && state->contents->step) {
      mark_beyond(*state->contents->step, kTrainState, series);
    } else if (tracked) {
      mark_beyond(*tracked, kTracker, series);
    }
    for (RunEntry& entry : series.entries) {
      if (!folder.find(entry.name)->contents) entry.resumable = true;
    }
    mark_missing_ranks(folder, series);
  };
  return Layout{"Megatron", claim_of, annotate};
}

// "N/" or "prefix_N/", with a suffix until it is whole.
std::optional<Layout> orbax(const Folder& folder) {
  if (!folder.any(has_orbax_mark)) return std::nullopt;
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    const std::size_t staging = item.name.find(".orbax-checkpoint-tmp");
    const bool staged = staging != std::string::npos && item.is_directory();
    if (!staged && !has_orbax_mark(item)) return std::nullopt;
    Claim claim = claim_by_name(item.name.substr(0, staging));
    claim.opaque = true;
    if (staged) claim.unfinished = "it was never renamed into place";
    return claim;
  };
  return Layout{"Orbax", claim_of,
                [&folder](Series& series) { read_orbax_metrics(folder, series); }};
}

// Any numbered directory of "__RANK_N.distcp" files, whole once it has ".metadata".
std::optional<Layout> distributed(const Folder& folder) {
  const auto claim_of = [](const Item& item) -> std::optional<Claim> {
    if (!item.has_rank_files()) return std::nullopt;
    Claim claim = claim_by_name(item.name);
    if (item.has_child("__{step}.metadata")) {
      claim.opaque = !item.contents;  // Each rank committed by itself.
    } else if (!item.contents) {
      claim.unfinished = "it has no .metadata";
    }
    return claim;
  };
  if (!folder.any([&](const Item& item) { return claim_of(item).has_value(); }))
    return std::nullopt;
  const auto annotate = [&folder](Series& series) {
    for (const RunEntry& entry : series.entries) {
      const Item& item = *folder.find(entry.name);
      if (item.opened()) rank_by(item.contents->stated_metrics, "the checkpoints", series);
    }
  };
  return Layout{"torch.distributed.checkpoint", claim_of, annotate};
}

}  // namespace ckpt::catalog
