#include "container/references.h"

#include <ckpt/walk.h>

#include <utility>

#include "container/archive.h"
#include "container/base.h"
#include "container/standing.h"
#include "core/fail.h"
#include "io/file.h"

namespace ckpt::container {

Base::Base(const std::filesystem::path& wanted) {
  const io::Path path = full_base(wanted);
  const OpenArchive opened = naming_file(path.string(), [&] {
    const SourcePtr file = io::file_source(io::File::open(path));
    if (!has_ending(*file)) {
      fail(ErrorKind::mismatch, "a base must be a whole ckz file; convert it to one first");
    }
    return open_archive(file, path, {}, false);
  });
  link_ = {path.filename(), opened.identity};
  blobs_ = opened.blobs;
  std::unordered_map<const Source*, std::uint32_t> numbers;
  for (const SourcePtr& blob : blobs_) numbers.emplace(blob.get(), numbers.size());
  std::vector<bool> listed(blobs_.size());
  for (const NamedTensor& named : tensors(opened.checkpoint.root)) {
    const Tensor& tensor = named.tensor();
    if (!tensor.source) continue;
    const Likeness likeness{numbers.at(tensor.source.get()), tensor.source.get(), tensor.dtype};
    auto& [key, entry] = *by_path_.emplace(named.path, likeness).first;
    entry.path = key;
    if (listed[entry.number] || !is_worth_a_search(*entry.source)) continue;
    listed[entry.number] = true;
    groups_[entry.element_count()].unseen.push_back(&entry);
  }
}

std::optional<PendingBlob> Base::offer(const Likeness* entry, const PendingBlob& blob) const {
  if (!entry) return std::nullopt;
  const Predictor predictor = codec::predictor_for(blob.dtype, entry->dtype);
  if (predictor == Predictor::none ||
      entry->source->size() != codec::reference_size(predictor, blob.source->size())) {
    return std::nullopt;
  }
  return PendingBlob{
      blob.source, blob.dtype, {predictor, true, entry->number}, blobs_[entry->number]};
}

const Likeness* Base::counterpart(const PendingBlob& blob, const std::string& path,
                                  const Work& work) {
  if (const auto same = by_path_.find(path); same != by_path_.end()) return &same->second;
  if (!is_worth_a_search(*blob.source)) return nullptr;
  Likeness seeker{0, blob.source.get(), blob.dtype, path};
  const auto group = groups_.find(seeker.element_count());
  if (group == groups_.end()) return nullptr;
  const std::vector<Likeness*> unseen = std::exchange(group->second.unseen, {});
  in_parallel(unseen.size(), work, [&](std::size_t i) { unseen[i]->take_glimpse(); });
  Lineup& lineup = group->second.lineup;
  for (const Likeness* entry : unseen) {
    lineup.add_twin(*entry);
    lineup.add_candidate(*entry);
  }
  seeker.take_glimpse();
  const Likeness* twin = lineup.twin_of(seeker);
  if (twin || standing_of(path) == Standing::moment) return twin;
  return lineup.nearest_to(seeker, [](const Likeness&) { return true; });
}

void Base::refer_to(std::span<PendingBlob> blobs, std::span<const std::string> paths,
                    const Work& work) {
  std::vector<const Likeness*> counterparts(blobs.size());
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    counterparts[i] = counterpart(blobs[i], paths[i], work);
  }
  in_parallel(blobs.size(), work, [&](std::size_t number) {
    PendingBlob& blob = blobs[number];
    std::optional<PendingBlob> offered = offer(counterparts[number], blob);
    if (!offered) return;
    // Each chunk decides for itself anyway; a trial only spares reading a useless reference.
    const bool worth_a_trial = blob.reference_source ||
                               (blob.source->size() > 8 * kBlockSize && blob.source->rereadable());
    if (!worth_a_trial || is_clearly_better(*offered, blob)) blob = std::move(*offered);
  });
}

}  // namespace ckpt::container
