#include "container/trial.h"

#include "io/pipeline.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kTrialBytes = kSmallestPredictedBlob;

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

}  // namespace

bool is_clearly_better(const PendingBlob& proposed, const PendingBlob& current) {
  return trial_size(proposed) * 50 < trial_size(current) * 49;
}

bool is_worth_a_search(const Source& source) {
  return source.size() >= kSmallestPredictedBlob && source.rereadable();
}

void in_parallel(std::size_t count, const Work& work,
                 const std::function<void(std::size_t)>& look) {
  // Each look costs about as much as coding this many bytes.
  constexpr std::uint64_t kWeight = 4 << 10;
  io::run_batches(io::Batches(std::vector(count, kWeight)), {.threads = work.threads},
                  [&](io::Pieces pieces, Buffer&) {
                    for (const io::Piece& piece : pieces) look(piece.item);
                  });
}

}  // namespace ckpt::container
