#include "formats/dcp/shards.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/storage/view.h"

namespace ckpt::formats::dcp {
namespace {

constexpr std::uint64_t kStagingBytes = 1 << 20;
// Shards that interleave are compared in pairs.
constexpr std::uint64_t kMostComparisons = 500'000'000;

// A shard's bytes lie in the whole as runs of equal length, in the order that they have in the
// shard. So any range of the whole takes one range of each shard.
class Placement {
 public:
  Placement(Shard shard, const Tensor& whole) : shard_(std::move(shard)) {
    const std::uint64_t width = info(whole.dtype).bits / 8;
    const Shape strides = storage::row_major_strides(whole.shape);
    run_ = width;
    for (std::size_t i = strides.size(); i-- > 0;) {
      const std::uint64_t step = strides[i] * width;
      begin_ += shard_.offsets[i] * step;
      if (step == run_) {
        run_ *= shard_.sizes[i];
      } else if (shard_.sizes[i] > 1) {
        outer_.insert(outer_.begin(), {shard_.sizes[i], step});
      }
    }
    end_ = position_of(source().size() - 1) + 1;
  }

  const Source& source() const { return *shard_.source; }
  std::uint64_t begin() const { return begin_; }
  std::uint64_t end() const { return end_; }

  bool overlaps(const Placement& other) const {
    const Shard &a = shard_, &b = other.shard_;
    for (std::size_t i = 0; i < a.sizes.size(); ++i) {
      if (a.offsets[i] >= b.offsets[i] + b.sizes[i] || b.offsets[i] >= a.offsets[i] + a.sizes[i]) {
        return false;
      }
    }
    return true;
  }

  // `out` receives the whole's bytes from `offset` on.
  void fill_in(std::uint64_t offset, MutableBytes out, Buffer& staging) const {
    const std::uint64_t last = count_before(offset + out.size());
    for (std::uint64_t at = count_before(offset); at < last;) {
      const std::uint64_t in_run = std::min(run_ - at % run_, last - at);
      if (in_run == last - at || in_run >= kStagingBytes) {
        source().read(at, out.subspan(position_of(at) - offset, in_run));
        at += in_run;
        continue;
      }
      for (Bytes staged = source().view(at, staging.resize(std::min(last - at, kStagingBytes)));
           !staged.empty();) {
        const std::size_t count = std::min<std::uint64_t>(run_ - at % run_, staged.size());
        std::memcpy(&out[position_of(at) - offset], staged.data(), count);
        staged = staged.subspan(count);
        at += count;
      }
    }
  }

 private:
  // Where a byte of the shard is in the whole.
  std::uint64_t position_of(std::uint64_t at) const {
    std::uint64_t position = begin_ + at % run_;
    std::uint64_t runs = at / run_;
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); ++axis) {
      position += runs % axis->size * axis->stride;
      runs /= axis->size;
    }
    return position;
  }

  // How many of the shard's bytes come before a position in the whole.
  std::uint64_t count_before(std::uint64_t position) const {
    if (position <= begin_) return 0;
    std::uint64_t rest = position - begin_, count = 0, block = source().size();
    for (const auto& [size, step] : outer_) {
      if (rest / step >= size) return count + block;
      block /= size;
      count += rest / step * block;
      rest %= step;
    }
    return count + std::min(rest, run_);
  }

  Shard shard_;
  std::vector<Axis> outer_;  // What lies above a run, with strides in bytes.
  std::uint64_t run_, begin_ = 0, end_;
};

class Joined final : public Source {
 public:
  Joined(std::uint64_t size, std::vector<Placement> placements)
      : size_(size), placements_(std::move(placements)) {}

  std::uint64_t size() const override { return size_; }
  void check() const override {
    for (const Placement& placement : placements_) placement.source().check();
  }
  std::uint64_t stored_size() const override {
    std::uint64_t total = 0;
    for (const Placement& placement : placements_) total += placement.source().stored_size();
    return total;
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    Buffer staging;
    for (const Placement& placement : placements_) {
      if (placement.begin() >= offset + out.size()) break;
      if (placement.end() > offset) placement.fill_in(offset, out, staging);
    }
  }

  std::uint64_t size_;
  std::vector<Placement> placements_;  // By beginning.
};

bool lies_within(const Shard& shard, const Shape& shape) {
  if (shard.offsets.size() != shape.size() || shard.sizes.size() != shape.size()) return false;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shard.offsets[i] > shape[i] || shard.sizes[i] > shape[i] - shard.offsets[i]) return false;
  }
  return true;
}

void require_tiling(std::span<const Placement> sorted, std::uint64_t size) {
  std::uint64_t covered = 0, comparisons = 0;
  for (auto one = sorted.begin(); one != sorted.end(); ++one) {
    covered += one->source().size();
    for (auto other = one + 1; other != sorted.end() && other->begin() < one->end(); ++other) {
      if (one->overlaps(*other)) fail(ErrorKind::corrupt, "two of its shards overlap");
      if (++comparisons > kMostComparisons) fail(ErrorKind::limit, "has too many shards");
    }
  }
  if (covered != size) {
    fail(ErrorKind::corrupt, "its shards hold only {} of its {} bytes", covered, size);
  }
}

}  // namespace

SourcePtr join(const Tensor& whole, std::vector<Shard> shards) {
  const std::uint64_t size = whole.byte_size();
  for (const Shard& shard : shards) {
    if (!lies_within(shard, whole.shape)) fail(ErrorKind::corrupt, "a shard lies outside it");
  }
  if (shards.size() == 1 && shards[0].sizes == whole.shape) return shards[0].source;
  if (info(whole.dtype).bits < 8) {
    fail(ErrorKind::unsupported, "shards of {} cannot be joined", name(whole.dtype));
  }
  std::vector<Placement> placements;
  placements.reserve(shards.size());
  for (Shard& shard : shards) placements.emplace_back(std::move(shard), whole);
  std::ranges::sort(placements, {}, &Placement::begin);
  require_tiling(placements, size);
  return std::make_shared<Joined>(size, std::move(placements));
}

}  // namespace ckpt::formats::dcp
