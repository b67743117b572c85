#include "run/manager/resume.h"

#include <ckpt/anatomy.h>

#include <algorithm>
#include <iterator>

#include "core/fail.h"
#include "core/text.h"
#include "io/directory.h"
#include "run/catalog/values.h"

namespace ckpt::manager {
namespace {

std::vector<Part> models_among(const std::vector<Part>& parts) {
  std::vector<Part> models;
  std::ranges::copy_if(parts, std::back_inserter(models), [](const Part& part) {
    return part.state->form() == Stateful::Form::weights;
  });
  return models;
}

// Other programs store a model under names of their own, or as the whole file.
void name_the_model(Checkpoint& checkpoint, const std::vector<Part>& models) {
  if (models.size() != 1 || checkpoint.root.find(models[0].name)) return;
  const Anatomy anatomy(checkpoint);
  const auto is_model = [](const Section& section) { return section.role == Role::model; };
  const Section* weights = anatomy.raw_weights();
  if (!weights || std::ranges::count_if(anatomy.sections(), is_model) > 1) return;
  const bool is_all = weights->weights_path.empty() || !checkpoint.root.is(Kind::map);
  Map root = is_all ? Map() : checkpoint.root.map();
  root.set(models[0].name, weights->weights);
  checkpoint.root = std::move(root);
}

bool written_by(const Checkpoint& checkpoint, unsigned rank) {
  const Node* stored = checkpoint.metadata.find(kRankKey);
  return stored ? *stored == Node(rank) : rank == 0;
}

std::string adopted_by(const Checkpoint& checkpoint) {
  const Node* name = checkpoint.metadata.find(kAdoptedKey);
  return name && name->is(Kind::text) && io::is_plain_name(name->as_text()) ? name->as_text() : "";
}

// The run recorded what it had found damaged. Those are read again, since one may have been mended.
void recall_damage(const Checkpoint& checkpoint, const Catalog& catalog, Lineage& lineage) {
  const Node* names = checkpoint.metadata.find(kDamagedKey);
  if (!names || !names->has_items()) return;
  for (const Series& series : catalog.series) {
    for (RunEntry entry : series.entries) {
      if (!catalog::is_among(Node(entry.name), names->items())) continue;
      verify_entry(catalog.directory, entry);
      if (entry.condition == Condition::damaged) lineage.damaged.insert(entry.name);
    }
  }
}

[[noreturn]] void fail_all_damaged(const io::Path& directory, const std::vector<Error>& damaged) {
  std::vector<std::string> reasons;
  reasons.reserve(damaged.size());
  for (const Error& error : damaged) reasons.emplace_back(error.what());
  throw Error(ErrorKind::corrupt,
              fmt::format("every checkpoint is damaged ({}); try `ckpt recover`, or call fresh()",
                          some_of(reasons)))
      .in_file(directory.string());
}

}  // namespace

std::optional<Resumed> Restorer::resume(Lineage& lineage) {
  const Catalog catalog = catalog_of(directory_, {});
  Lineage found{.newest = newest_name(catalog)};
  std::vector<Error> damaged;
  for (const RunEntry* entry : catalog.resume_order()) {
    const io::Path path = directory_ / entry->name;
    std::optional<Resumed> resumed;
    try {
      if (entry->condition == Condition::damaged || entry->condition == Condition::unfinished) {
        fail(ErrorKind::corrupt, "{}", entry->problem);
      }
      Checkpoint checkpoint = open(path, {.thorough = true});
      // A renamed copy or an export is not resumed unasked.
      if (!entry->record && Record::from_metadata(checkpoint.metadata)) continue;
      found.adopted = entry->record ? adopted_by(checkpoint) : entry->name;
      recall_damage(checkpoint, catalog, found);
      resumed = load(path, std::move(checkpoint), {.by_suffix = false, .audit = true});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::corrupt || handed_over_) throw;
      damaged.push_back(error.in_file(path.string()));
      found.damaged.insert(entry->name);
      continue;
    }
    found.run = entry->record ? entry->record->run : new_run_id();
    if (!resumed->step) resumed->step = entry->step;
    resumed->metrics = entry->metrics;
    resumed->damaged = std::move(damaged);
    lineage = std::move(found);
    return resumed;
  }
  if (!damaged.empty()) fail_all_damaged(directory_, damaged);
  found.run = new_run_id();
  lineage = std::move(found);
  return std::nullopt;
}

Resumed Restorer::restore(const io::Path& path, Lineage& lineage) {
  Checkpoint checkpoint = open(path);
  const std::optional<Record> record = Record::from_metadata(checkpoint.metadata);
  const std::string adopted = adopted_by(checkpoint);
  // Whatever path or link leads to it, it is ours if the directory has it under its recorded name.
  const Catalog catalog = record ? catalog_of(directory_, {}) : Catalog();
  const RunEntry* ours = nullptr;
  if (const Series* run = record ? catalog.find_run(record->run) : nullptr) {
    const auto entry = std::ranges::find(run->entries, record->name, &RunEntry::name);
    const auto given = io::status_of(path);
    const auto listed =
        entry == run->entries.end() ? std::nullopt : io::status_of(directory_ / entry->name);
    if (given && listed && given->same_file(*listed)) ours = &*entry;
  }

  if (ours) recall_damage(checkpoint, catalog, lineage);
  Resumed resumed = load(path, std::move(checkpoint), {});
  if (record) resumed.metrics = ours ? ours->metrics : record->metrics;
  if (ours) {
    lineage.run = record->run;
    lineage.adopted = adopted;
  } else if (lineage.run.empty()) {
    lineage.run = new_run_id();
  }
  lineage.newest.reset();
  return resumed;
}

RestoreReport Restorer::initialize(const io::Path& path) {
  std::vector<Part> models = models_among(parts_);
  if (models.empty()) fail(ErrorKind::mismatch, "there is no model among the manager's parts");
  Checkpoint checkpoint = open(path);
  if (options_.select.empty()) name_the_model(checkpoint, models);
  // What is selected, or is all that the file holds, is the model itself.
  const bool unnamed = !options_.select.empty() || !checkpoint.root.find(models[0].name);
  if (models.size() == 1 && unnamed) models[0].name.clear();
  return fill(path, restore::Survey(models), checkpoint, {});
}

Resumed Restorer::load(const io::Path& path, Checkpoint checkpoint, restore::Rules rules) {
  const std::optional<Record> record = Record::from_metadata(checkpoint.metadata);
  Resumed resumed{.path = path, .step = record ? record->step : Anatomy(checkpoint).step()};
  // In our own files, a part that is absent is absent.
  if (!record && options_.select.empty()) name_the_model(checkpoint, models_among(parts_));
  rules.local_parts = written_by(checkpoint, rank_);
  resumed.report = fill(path, restore::Survey(parts_), checkpoint, rules);
  return resumed;
}

RestoreReport Restorer::fill(const io::Path& path, const restore::Survey& survey,
                             const Checkpoint& checkpoint, restore::Rules rules) {
  return naming_file(path.string(), [&] {
    restore::Restoration restoration(survey, checkpoint, options_, rules);
    restoration.read(touched_);
    handed_over_ = true;
    return restoration.finish();
  });
}

}  // namespace ckpt::manager
