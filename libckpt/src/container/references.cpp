#include "container/references.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "container/archive.h"
#include "container/base.h"
#include "container/standing.h"
#include "core/fail.h"
#include "io/file.h"
#include "io/pipeline.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kTrialBytes = kSmallestPredictedBlob;
constexpr int kLongestChain = 2;

// Runs `look` for each number below `count`, on all cores.
void in_parallel(std::size_t count, const Work& work,
                 const std::function<void(std::size_t)>& look) {
  // Each look costs about as much as coding this many bytes.
  constexpr std::uint64_t kWeight = 4 << 10;
  io::run_batches(io::Batches(std::vector(count, kWeight)), {.threads = work.threads},
                  [&](io::Pieces pieces, Buffer&) {
                    for (const io::Piece& piece : pieces) look(piece.item);
                  });
}

// The size of some samples of a blob when they are coded as it proposes.
std::size_t trial_size(const PendingBlob& blob) {
  const std::uint64_t samples = blob.source->size() > 8 * kBlockSize ? 3 : 1;
  const Predictor predictor = blob.reference.predictor;
  const Buffer block(kTrialBytes);
  const Buffer reference(codec::reference_size(predictor, kTrialBytes));
  Buffer coded;
  for (std::uint64_t i = 1; i <= samples; ++i) {
    const std::uint64_t offset =
        blob.source->size() / kTrialBytes * i / (samples + 1) * kTrialBytes;
    blob.source->read(offset, block.bytes());
    if (blob.reference_source) {
      blob.reference_source->read(codec::reference_size(predictor, offset), reference.bytes());
    }
    encode_chunk({.reference = blob.reference}, blob.dtype, block.bytes(), reference.bytes(),
                 coded);
  }
  return coded.size();
}

// Reading a reference takes time, so a tie is not enough.
bool is_clearly_better(const PendingBlob& proposed, const PendingBlob& current) {
  return trial_size(proposed) * 50 < trial_size(current) * 49;
}

bool is_worth_a_search(const Source& source) {
  return source.size() >= kSmallestPredictedBlob && source.rereadable();
}

class Pairing {
 public:
  Pairing(std::span<PendingBlob> blobs, std::span<const std::string> paths) : blobs_(blobs) {
    for (std::uint32_t number = 0; number < blobs.size(); ++number) {
      if (!is_worth_a_search(*blobs[number].source)) continue;
      const Likeness likeness{number, blobs[number].source.get(), blobs[number].dtype,
                              paths[number]};
      Group& group = groups_[likeness.element_count()];
      ++group.population;
      members_.push_back({likeness, standing_of(likeness.path), &group});
    }
    std::erase_if(members_, [](const Member& member) { return member.group->population < 2; });
    std::ranges::stable_sort(members_, {}, &Member::standing);
  }

  void run(const Work& work) {
    in_parallel(members_.size(), work, [&](std::size_t i) { members_[i].take_glimpse(); });
    for (Member& member : members_) pair(member);
    in_parallel(members_.size(), work, [&](std::size_t i) { confirm(members_[i]); });
  }

 private:
  struct Group {
    std::size_t population = 0;
    Lineup lineup;
  };

  struct Member : Likeness {
    Standing standing;
    Group* group;
    const Member* partner = nullptr;
    int chain = 0;

    bool is_estimate() const { return standing != Standing::model && standing != Standing::moment; }
    bool may_refer_to(const Member& other) const {
      return other.chain < kLongestChain && may_depend(path, other.path);
    }
  };

  void pair(Member& member) {
    Lineup& lineup = member.group->lineup;
    const auto* twin = static_cast<const Member*>(lineup.twin_of(member));
    if (twin && member.may_refer_to(*twin)) {
      member.partner = twin;
    } else if (member.is_estimate()) {
      member.partner = find_weights(member);
    }
    if (member.partner) member.chain = member.partner->chain + 1;
    lineup.add_twin(member);
    if (member.standing > Standing::master) return;
    if (!member.partner) {
      lineup.add_candidate(member);
    } else if (member.dtype != member.partner->dtype) {
      masters_.try_emplace(member.partner, &member);
    }
  }

  const Member* find_weights(const Member& member) const {
    // Without a telling name, it is most likely a weight itself, and so are its neighbours.
    const bool is_weight = member.standing < Standing::master;
    const std::string_view section = section_of(member.path);
    if (is_weight && section.empty()) return nullptr;
    const auto* nearest = static_cast<const Member*>(
        member.group->lineup.nearest_to(member, [&](const Likeness& other) {
          return member.may_refer_to(static_cast<const Member&>(other)) &&
                 !(is_weight && section == section_of(other.path));
        }));
    // A master copy predicts an average better than the weights that were rounded from it.
    const auto master = masters_.find(nearest);
    const bool has_better = master != masters_.end() && member.may_refer_to(*master->second) &&
                            member.gain_from(*master->second) > member.gain_from(*nearest);
    return has_better ? master->second : nearest;
  }

  void confirm(const Member& member) const {
    if (!member.partner) return;
    const Predictor predictor = member.is_estimate()
                                    ? codec::predictor_for(member.dtype, member.partner->dtype)
                                    : Predictor::copy;
    PendingBlob& blob = blobs_[member.number];
    const Reference reference{predictor, false, member.partner->number};
    const SourcePtr& source = blobs_[member.partner->number].source;
    if (!is_clearly_better({blob.source, blob.dtype, reference, source}, blob)) return;
    blob.reference = reference;
    blob.reference_source = source;
  }

  std::span<PendingBlob> blobs_;
  std::unordered_map<std::uint64_t, Group> groups_;  // By element count.
  std::vector<Member> members_;
  std::unordered_map<const Member*, const Member*> masters_;  // By their weights.
};

}  // namespace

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

void refer_within_file(std::span<PendingBlob> blobs, std::span<const std::string> paths,
                       const Work& work) {
  Pairing(blobs, paths).run(work);
}

}  // namespace ckpt::container
