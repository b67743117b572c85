// The newest checkpoints are consecutive, so at most one of their bases lies outside them. One that
// stays for longer, such as the best, holds its base for as long: then no other base is taken.
#include "run/manager/incremental.h"

#include <ckpt/checkpoint.h>

#include <algorithm>

namespace ckpt::manager {
namespace {

// The base of a checkpoint that the policy keeps for more than being recent, or "".
std::string lasting_base(const Series& run, Policy policy) {
  policy.keep = 1;
  policy.keep_within = {};
  for (const Decision& decision : plan({.series = {run}}, policy).decisions) {
    const RunEntry& entry = decision.entry;
    if (decision.keep && entry.usable() && !entry.needs.empty()) return entry.needs[0];
  }
  return {};
}

// Judges by the latest differences from `base`.
bool still_pays(const Series& run, const RunEntry& base, std::uint64_t keep) {
  std::vector<const RunEntry*> deltas;
  for (const RunEntry& entry : run.entries) {
    if (entry.record && entry.needs == std::vector{base.name}) deltas.push_back(&entry);
  }
  if (deltas.empty()) return true;
  const auto whole = static_cast<double>(base.size());
  const auto last = static_cast<double>(deltas.back()->size());
  // In room: the base and `keep` differences, against `keep` whole checkpoints.
  if (whole + keep * last >= keep * whole) return false;
  if (deltas.size() == 1) return true;

  // In bytes written: the last save, against the mean of all since the base and including it.
  // Most of those are gone, so they are taken to have grown as the last two did.
  const RunEntry& before = *deltas[deltas.size() - 2];
  const auto saves_since = [&](const RunEntry& entry) {
    return static_cast<double>(deltas.back()->record->sequence - entry.record->sequence);
  };
  const double growth = (last - static_cast<double>(before.size())) / saves_since(before);
  const double count = saves_since(base);
  return last + growth * count * (count - 1) / 2 < whole;
}

}  // namespace

std::string choose_base(const Series& run, const Policy& policy) {
  const Record& next = *run.entries.back().record;
  const bool milestone = policy.keep_every != 0 && next.step % policy.keep_every == 0;
  if (policy.keep == 1 || next.named || milestone) return {};

  std::string name = lasting_base(run, policy);
  for (auto entry = run.entries.rbegin() + 1; name.empty() && entry != run.entries.rend();
       ++entry) {
    if (entry->usable() && !entry->named)
      name = entry->needs.empty() ? entry->name : entry->needs[0];
  }
  const auto base = std::ranges::find(run.entries, name, &RunEntry::name);
  const bool fit = base != run.entries.end() && base->usable() && base->record &&
                   format_of_extension(name) == Format::ckz;
  return fit && still_pays(run, *base, policy.keep) ? name : "";
}

}  // namespace ckpt::manager
