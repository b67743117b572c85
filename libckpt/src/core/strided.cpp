// Gathers the elements of a view (transposed, sliced, broadcast) into row-major order.
#include <ckpt/source.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core/bands.h"
#include "core/box.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {
namespace {

// A gap this small is cheaper to read than to skip with another system call.
constexpr std::uint64_t kSkippableGap = 4096;
constexpr std::uint64_t kStagingBytes = 256 << 10;
// A read this small is a look at a few values, and not worth a band.
constexpr std::size_t kPeekBytes = 512;

// Reads one run of `run` bytes for each index of `outer`, whose to_step is the step in `to`.
void read_runs(const Source& storage, std::uint64_t from, std::byte* to,
               std::span<const Dimension> outer, std::uint64_t run) {
  if (outer.empty()) {
    storage.read(from, {to, run});
    return;
  }
  const Dimension& last = outer.back();
  for (std::uint64_t i = 0; i < last.size; ++i) {
    read_runs(storage, from + i * last.from_step, to + i * last.to_step,
              outer.first(outer.size() - 1), run);
  }
}

void gather_box(const Source& storage, std::uint64_t from, std::byte* to, Box box,
                std::size_t width) {
  if (const std::byte* memory = storage.data()) {
    copy_box(memory + from, to, std::move(box), width);
    return;
  }
  std::erase_if(box, [](const Dimension& dimension) { return dimension.size == 1; });
  std::ranges::sort(box, {}, &Dimension::from_step);
  Box staged = box;
  Box outer;
  std::uint64_t run = width;
  std::uint64_t staged_size = width;
  for (Dimension& dimension : staged) {
    if (outer.empty() && dimension.from_step <= run + kSkippableGap) {
      staged_size = run += (dimension.size - 1) * dimension.from_step;
    } else {
      outer.push_back({dimension.size, dimension.from_step, staged_size});
      dimension.from_step = staged_size;
      staged_size *= dimension.size;
    }
  }
  if (staged_size <= kStagingBytes) {
    // Kept, since each thread's heap would fragment. Taken out, since `storage` may be a view too.
    thread_local Buffer kept;
    Buffer staging = std::exchange(kept, {});
    staging.clear();
    read_runs(storage, from, staging.resize(staged_size).data(), outer, run);
    copy_box(staging.data(), to, std::move(staged), width);
    kept = std::move(staging);
    return;
  }
  const Dimension widest = box.back();
  const std::uint64_t half = widest.size / 2;
  box.back().size = half;
  gather_box(storage, from, to, box, width);
  box.back().size = widest.size - half;
  gather_box(storage, from + half * widest.from_step, to + half * widest.to_step, box, width);
}

class View final : public Source {
 public:
  View(SourcePtr storage, std::size_t width, std::uint64_t start, Box box)
      : storage_(std::move(storage)), width_(width), start_(start), box_(std::move(box)) {
    static std::atomic<std::uint64_t> views = 0;
    id_ = ++views;
    const bool transposed =
        std::ranges::max(box_, {}, &Dimension::from_step).from_step > box_[0].from_step;
    if (!transposed || storage_->data() || size() <= kSkippableGap) return;
    // Part of a row would cost another pass over the storage.
    const std::uint64_t row_size = box_[0].to_step;
    band_size_ = row_size > kBandBytes ? kBandBytes : kBandBytes - kBandBytes % row_size;
  }

  std::uint64_t size() const override { return box_[0].size * box_[0].to_step; }
  void check() const override { storage_->check(); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    if (out.size() <= kPeekBytes || out.size() >= std::min(band_size_, size())) {
      gather(start_, box_, offset, out);
      return;
    }
    while (!out.empty()) {
      const std::uint64_t within = offset % band_size_;
      const std::uint64_t band_start = offset - within;
      const std::size_t count = std::min<std::uint64_t>(out.size(), band_size_ - within);
      read_from_band(
          {id_, offset / band_size_}, std::min(band_size_, size() - band_start),
          [&](MutableBytes band, Share share) { gather(start_, box_, band_start, band, share); },
          within, out.first(count));
      out = out.subspan(count);
      offset += count;
    }
  }

  // A range of the output is part of a row, then whole rows, then part of a row.
  void gather(std::uint64_t from, std::span<const Dimension> box, std::uint64_t offset,
              MutableBytes out, Share share = {}) const {
    if (box.empty()) {
      if (share.number == 0) storage_->read(from + offset, out);
      return;
    }
    const std::uint64_t row_size = box[0].to_step;
    while (!out.empty()) {
      const std::uint64_t row_start = from + offset / row_size * box[0].from_step;
      const std::uint64_t within = offset % row_size;
      std::size_t count = 0;
      if (within == 0 && out.size() >= row_size) {
        Box rows(box.begin(), box.end());
        rows[0].size = out.size() / row_size;
        count = rows[0].size * row_size;
        gather_share(row_start, out.data(), std::move(rows), share);
      } else {
        count = std::min<std::uint64_t>(out.size(), row_size - within);
        gather(row_start, box.subspan(1), within, out.first(count), share);
      }
      out = out.subspan(count);
      offset += count;
    }
  }

  // The shares lie apart in the storage, so none of it is read twice.
  void gather_share(std::uint64_t from, std::byte* to, Box box, Share share) const {
    Dimension& widest = *std::ranges::max_element(box, {}, &Dimension::from_step);
    const std::uint64_t each = ceil_div(widest.size, share.count);
    const std::uint64_t first = share.number * each;
    if (first >= widest.size) return;
    widest.size = std::min(each, widest.size - first);
    gather_box(*storage_, from + first * widest.from_step, to + first * widest.to_step, box,
               width_);
  }

  SourcePtr storage_;
  std::size_t width_;
  std::uint64_t start_;
  Box box_;
  std::uint64_t id_;
  std::uint64_t band_size_ = 0;  // 0 if it needs no bands.
};

// left * right + extra, for figures that come from a file.
std::uint64_t multiply_add(std::uint64_t left, std::uint64_t right, std::uint64_t extra = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result) ||
      __builtin_add_overflow(result, extra, &result)) {
    fail(ErrorKind::corrupt, "a tensor's shape and strides overflow");
  }
  return result;
}

}  // namespace

SourcePtr strided(SourcePtr storage, std::size_t element_size, std::uint64_t offset,
                  std::span<const Axis> axes) {
  if (std::ranges::find(axes, 0, &Axis::size) != axes.end()) return own({});
  const std::uint64_t start = multiply_add(offset, element_size);
  std::uint64_t end = multiply_add(1, start, element_size);
  std::uint64_t size = element_size;
  Box box;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    const std::uint64_t step = multiply_add(axis->stride, element_size);
    end = multiply_add(axis->size - 1, step, end);
    if (!box.empty() && step == box.back().size * box.back().from_step) {
      box.back().size *= axis->size;
    } else {
      box.push_back({axis->size, step, size});
    }
    size = multiply_add(size, axis->size);
  }
  if (end > storage->size()) {
    fail(ErrorKind::corrupt, "a tensor reaches byte {} of a storage that has {}", end,
         storage->size());
  }
  if (box.empty() || (box.size() == 1 && box[0].from_step == element_size)) {
    return slice(std::move(storage), start, size);
  }
  std::ranges::reverse(box);
  return std::make_shared<View>(std::move(storage), element_size, start, std::move(box));
}

}  // namespace ckpt
