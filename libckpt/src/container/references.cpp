#include "container/references.h"

#include <ckpt/walk.h>

#include <algorithm>
#include <map>

#include "container/archive.h"
#include "container/base.h"
#include "container/standing.h"
#include "core/fail.h"
#include "io/file.h"
#include "io/pipeline.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kGlimpseElements = 64;
constexpr std::size_t kTrialBytes = kSmallestPredictedBlob;
// A blob is compared with one more candidate for each this many of its bytes.
constexpr std::uint64_t kBytesPerCandidate = 32 << 10;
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

class Pairing {
 public:
  Pairing(std::span<PendingBlob> blobs, std::span<const Place> places)
      : blobs_(blobs), places_(places) {}

  void run(const Work& work) {
    gather_members();
    in_parallel(members_.size(), work, [&](std::size_t i) { take_glimpse(members_[i]); });
    for (Member& member : members_) pair(member);
    in_parallel(members_.size(), work, [&](std::size_t i) { confirm(members_[i]); });
  }

 private:
  struct Member;

  // The blobs of one shape that others may be predicted from.
  struct Group {
    std::size_t population = 0;
    std::vector<const Member*> weights;
    std::unordered_map<std::string, const Member*> by_name;
    // Lists of averages follow the order of the weights, so the search goes on after the last find.
    std::size_t cursor = 0;
  };

  struct Member {
    std::uint32_t number;
    Standing standing;
    Group* group;
    std::string glimpse{};  // A few elements from its middle.
    const Member* partner = nullptr;
    Predictor predictor = Predictor::none;
    int chain = 0;
  };

  void gather_members() {
    for (std::uint32_t number = 0; number < blobs_.size(); ++number) {
      const Source& source = *blobs_[number].source;
      if (source.size() < kSmallestPredictedBlob || !source.rereadable()) continue;
      Group& group = groups_[places_[number].shape];
      ++group.population;
      members_.push_back({number, standing_of(places_[number].path), &group});
    }
    std::erase_if(members_, [](const Member& member) { return member.group->population < 2; });
    std::ranges::stable_sort(members_, {}, &Member::standing);
  }

  void take_glimpse(Member& member) const {
    const PendingBlob& blob = blobs_[member.number];
    member.glimpse.resize(kGlimpseElements * codec::layout_of(blob.dtype).width);
    const std::size_t size = member.glimpse.size();
    blob.source->read(blob.source->size() / size / 2 * size, mutable_bytes_of(member.glimpse));
  }

  DType dtype_of(const Member& member) const { return blobs_[member.number].dtype; }
  const std::string& path_of(const Member& member) const { return places_[member.number].path; }

  bool may_refer(const Member& member, const Member& to) const {
    return to.chain < kLongestChain && may_depend(path_of(member), path_of(to));
  }

  int gain(const Member& member, const Member& from) const {
    const Predictor predictor = codec::predictor_for(dtype_of(member), dtype_of(from));
    if (predictor == Predictor::none || !may_refer(member, from)) return 0;
    return codec::prediction_gain(bytes_of(member.glimpse), codec::layout_of(dtype_of(member)),
                                  predictor, bytes_of(from.glimpse));
  }

  void pair(Member& member) {
    const std::size_t width = member.glimpse.size() / kGlimpseElements;
    // A constant stretch, such as zeros, says nothing about the rest.
    const bool telling = member.glimpse.compare(width, member.glimpse.npos, member.glimpse, 0,
                                                member.glimpse.size() - width) != 0;
    const Member* twin = twins_.try_emplace({member.group, member.glimpse}, &member).first->second;
    const bool is_estimate =
        member.standing != Standing::model && member.standing != Standing::moment;
    if (telling && twin != &member && dtype_of(*twin) == dtype_of(member) &&
        may_refer(member, *twin)) {
      member.partner = twin;
    } else if (is_estimate) {
      member.partner = find_weights(member);
    }
    if (member.partner) {
      member.chain = member.partner->chain + 1;
      member.predictor = is_estimate
                             ? codec::predictor_for(dtype_of(member), dtype_of(*member.partner))
                             : Predictor::copy;
    }
    if (member.standing <= Standing::master) {
      member.group->weights.push_back(&member);
      // A later one of the same name is a master copy, which predicts an average better.
      member.group->by_name[parameter_name(path_of(member))] = &member;
    }
  }

  const Member* find_weights(const Member& member) const {
    Group& group = *member.group;
    const auto named = group.by_name.find(parameter_name(path_of(member)));
    if (named != group.by_name.end() && gain(member, *named->second) > 0) return named->second;
    // Without a telling name or standing, it is most likely a weight itself.
    if (member.standing == Standing::unknown && section_of(path_of(member)).empty()) return nullptr;

    const std::size_t start = group.cursor;
    const std::size_t candidates = std::min<std::uint64_t>(
        group.weights.size(), 2 + blobs_[member.number].source->size() / kBytesPerCandidate);
    const Member* best = nullptr;
    int most = 0;
    for (std::size_t i = 0; i < candidates; ++i) {
      const std::size_t position = (start + i) % group.weights.size();
      const Member& candidate = *group.weights[position];
      if (member.standing == Standing::unknown &&
          section_of(path_of(member)) == section_of(path_of(candidate))) {
        continue;
      }
      if (const int saved = gain(member, candidate); saved > most) {
        most = saved;
        best = &candidate;
        group.cursor = position + 1;
      }
    }
    return best;
  }

  void confirm(const Member& member) const {
    if (!member.partner) return;
    PendingBlob& blob = blobs_[member.number];
    const Reference reference{member.predictor, false, member.partner->number};
    const SourcePtr& source = blobs_[member.partner->number].source;
    if (!is_clearly_better({blob.source, blob.dtype, reference, source}, blob)) return;
    blob.reference = reference;
    blob.reference_source = source;
  }

  std::span<PendingBlob> blobs_;
  std::span<const Place> places_;
  std::map<Shape, Group> groups_;
  std::vector<Member> members_;
  std::map<std::pair<const Group*, std::string_view>, const Member*> twins_;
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
  std::unordered_map<const Source*, std::uint32_t> numbers;
  for (const SourcePtr& blob : opened.blobs) numbers.emplace(blob.get(), numbers.size());
  for (const NamedTensor& named : tensors(opened.checkpoint.root)) {
    const Tensor& tensor = named.tensor();
    if (!tensor.source) continue;
    by_path_.emplace(named.path,
                     Entry{tensor.source, tensor.dtype, numbers.at(tensor.source.get())});
  }
}

std::optional<PendingBlob> Base::offer(const std::string& path, const PendingBlob& blob) const {
  const auto found = by_path_.find(path);
  if (found == by_path_.end()) return std::nullopt;
  const auto& [source, dtype, number] = found->second;
  const Predictor predictor = codec::predictor_for(blob.dtype, dtype);
  if (predictor == Predictor::none ||
      source->size() != codec::reference_size(predictor, blob.source->size())) {
    return std::nullopt;
  }
  return PendingBlob{blob.source, blob.dtype, {predictor, true, number}, source};
}

void refer_within_file(std::span<PendingBlob> blobs, std::span<const Place> places,
                       const Work& work) {
  Pairing(blobs, places).run(work);
}

void refer_to_base(std::span<PendingBlob> blobs, std::span<const Place> places, const Base& base,
                   const Work& work) {
  in_parallel(blobs.size(), work, [&](std::size_t number) {
    PendingBlob& blob = blobs[number];
    std::optional<PendingBlob> offered = base.offer(places[number].path, blob);
    if (!offered) return;
    // Each chunk decides for itself anyway; a trial only spares reading a useless reference.
    const bool worth_a_trial = blob.reference_source ||
                               (blob.source->size() > 8 * kBlockSize && blob.source->rereadable());
    if (!worth_a_trial || is_clearly_better(*offered, blob)) blob = std::move(*offered);
  });
}

}  // namespace ckpt::container
