#include "container/pairing.h"

#include <algorithm>
#include <unordered_map>

#include "container/lineup.h"
#include "container/standing.h"

namespace ckpt::container {
namespace {

constexpr int kLongestChain = 2;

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

void refer_within_file(std::span<PendingBlob> blobs, std::span<const std::string> paths,
                       const Work& work) {
  Pairing(blobs, paths).run(work);
}

}  // namespace ckpt::container
