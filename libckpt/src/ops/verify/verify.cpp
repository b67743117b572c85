#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/fail.h"
#include "io/pipeline.h"

namespace ckpt {
namespace {

// What reading one source found.
struct Finding {
  const Tensor* tensor;
  Finiteness finiteness = Finiteness::finite;
  std::optional<Error> damage{};
};

void read_all(std::vector<Finding>& findings, const Work& work) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(findings.size());
  for (const Finding& finding : findings) sizes.push_back(finding.tensor->source->size());
  std::mutex mutex;
  io::run_batches(io::Batches(std::move(sizes)), work, [&](io::Pieces pieces, Buffer& scratch) {
    for (const io::Piece& piece : pieces) {
      Finding& finding = findings[piece.item];
      Finiteness found = Finiteness::finite;
      const std::optional<Error> damage = damage_in([&] {
        const Tensor& tensor = *finding.tensor;
        found =
            finiteness(tensor.dtype, tensor.source->view(piece.offset, scratch.resize(piece.size)));
      });
      if (!damage && found == Finiteness::finite) continue;
      const std::scoped_lock lock(mutex);
      finding.finiteness = std::max(finding.finiteness, found);
      if (!finding.damage) finding.damage = damage;
    }
  });
}

}  // namespace

Verdict verify(const Checkpoint& checkpoint, const Work& work) {
  const std::vector<NamedTensor> all = tensors(checkpoint.root);
  std::vector<Finding> findings;
  std::unordered_map<const Source*, std::size_t> positions;
  for (const NamedTensor& named : all) {
    const Source* source = named.tensor().source.get();
    if (source && positions.try_emplace(source, findings.size()).second) {
      findings.push_back({&named.tensor()});
    }
  }
  read_all(findings, work);

  Verdict verdict{checkpoint.format, checkpoint.checksummed, all.size()};
  for (const NamedTensor& named : all) {
    const SourcePtr& source = named.tensor().source;
    if (!source) continue;
    Finding& finding = findings[positions.at(source.get())];
    if (!finding.damage) finding.damage = damage_in([&] { source->check(); });
    if (finding.damage) {
      verdict.damage.push_back(finding.damage->at_path(named.path));
    } else if (finding.finiteness == Finiteness::has_nan) {
      verdict.with_nan.push_back(named.path);
    } else if (finding.finiteness == Finiteness::has_infinity) {
      verdict.with_infinity.push_back(named.path);
    }
  }
  if (const auto damage = checkpoint.audit ? damage_in(checkpoint.audit) : std::nullopt) {
    const bool is_news = verdict.damage.empty() || verdict.damage.back().cause() != damage->cause();
    if (is_news) verdict.damage.push_back(*damage);
  }
  return verdict;
}

Verdict verify(const std::filesystem::path& path, const Work& work) {
  Checkpoint checkpoint;
  const auto damage = damage_in([&] {
    checkpoint = open(path, {.thorough = true, .single_pass = true, .reads_tensors = true});
  });
  return damage ? Verdict{.damage = {*damage}} : verify(checkpoint, work);
}

}  // namespace ckpt
