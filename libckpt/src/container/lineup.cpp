#include "container/lineup.h"

#include <algorithm>

#include "codec/prediction.h"
#include "container/standing.h"
#include "core/bytes.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kGlimpseElements = 64;
// A blob is compared with one more candidate for each this many of its bytes.
constexpr std::uint64_t kBytesPerCandidate = 32 << 10;
// As with q_proj, k_proj, v_proj and o_proj.
constexpr std::size_t kMostNamesakes = 8;
constexpr std::size_t kSparePerCandidate = 4;

}  // namespace

void Likeness::take_glimpse() {
  glimpse.resize(kGlimpseElements * codec::layout_of(dtype).width);
  source->read(source->size() / glimpse.size() / 2 * glimpse.size(), mutable_bytes_of(glimpse));
}

std::uint64_t Likeness::element_count() const {
  return source->size() / codec::layout_of(dtype).width;
}

int Likeness::gain_from(const Likeness& reference) const {
  const codec::Predictor predictor = codec::predictor_for(dtype, reference.dtype);
  if (predictor == codec::Predictor::none) return 0;
  return codec::prediction_gain(bytes_of(glimpse), codec::layout_of(dtype), predictor,
                                bytes_of(reference.glimpse));
}

void Lineup::add_twin(const Likeness& blob) {
  // A constant stretch, such as zeros, says nothing about the rest.
  const std::string_view glimpse = blob.glimpse;
  if (glimpse.starts_with(glimpse.substr(glimpse.size() / kGlimpseElements))) return;
  by_glimpse_.try_emplace(glimpse, &blob);
}

void Lineup::add_candidate(const Likeness& blob) {
  std::vector<std::size_t>& namesakes = positions_by_name_[parameter_name(blob.path)];
  if (namesakes.size() < kMostNamesakes) namesakes.push_back(candidates_.size());
  candidates_.push_back(&blob);
  spare_ += kSparePerCandidate;
}

const Likeness* Lineup::twin_of(const Likeness& blob) const {
  const auto found = by_glimpse_.find(blob.glimpse);
  return found != by_glimpse_.end() && found->second->dtype == blob.dtype ? found->second : nullptr;
}

const Likeness* Lineup::nearest_to(const Likeness& blob,
                                   const std::function<bool(const Likeness&)>& is_allowed) {
  const Likeness* best = nullptr;
  int most = 0;
  const auto consider = [&](std::size_t position) {
    const Likeness& candidate = *candidates_[position];
    const int gain = blob.gain_from(candidate);
    if (gain <= most || !is_allowed(candidate)) return;
    most = gain;
    best = &candidate;
    cursor_ = position + 1;
  };
  const std::size_t start = cursor_;
  const auto named = positions_by_name_.find(parameter_name(blob.path));
  if (named != positions_by_name_.end()) std::ranges::for_each(named->second, consider);
  const std::uint64_t usual = 2 + blob.source->size() / kBytesPerCandidate;
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    if (i >= usual) {
      if (best || spare_ == 0) break;
      --spare_;
    }
    consider((start + i) % candidates_.size());
  }
  return best;
}

}  // namespace ckpt::container
