#include <ckpt/live.h>
#include <sys/mman.h>

#include <algorithm>

#include "core/box.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {
namespace {

using Axes = std::span<const Axis>;

std::uint64_t element_count(Axes axes) {
  std::uint64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

// How many elements there are from the first of a view, which is not empty, to its last.
std::uint64_t extent(Axes axes) {
  std::uint64_t last = 0;
  for (const Axis& axis : axes) last += (axis.size - 1) * axis.stride;
  return last + 1;
}

bool is_row_major(Axes axes) {
  std::uint64_t expected = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size != 1 && axis->stride != expected) return false;
    expected *= axis->size;
  }
  return true;
}

// A run of elements is part of a row, then whole rows, then part of a row.
void split(Axes axes, std::uint64_t origin, std::uint64_t first, std::uint64_t count,
           std::vector<Live::Block>& blocks) {
  if (is_row_major(axes)) {
    blocks.push_back({origin + first, {{count, 1}}});
    return;
  }
  const std::uint64_t row_size = element_count(axes.subspan(1));
  while (count > 0) {
    const std::uint64_t row_origin = origin + first / row_size * axes[0].stride;
    const std::uint64_t within = first % row_size;
    std::uint64_t taken = std::min(count, row_size - within);
    if (taken == row_size) {
      Live::Block rows{row_origin, {axes.begin(), axes.end()}};
      rows.axes[0].size = count / row_size;
      taken = rows.axes[0].size * row_size;
      blocks.push_back(std::move(rows));
    } else {
      split(axes.subspan(1), row_origin, within, taken, blocks);
    }
    first += taken;
    count -= taken;
  }
}

// Calls `copy` with each block of a range of whole elements, and its share of `bytes`.
template <class Span, class Copy>
void for_each_block(const Live::Place& place, std::uint64_t offset, Span bytes, const Copy& copy) {
  std::vector<Live::Block> blocks;
  split(place.axes, 0, offset / place.element_size, bytes.size() / place.element_size, blocks);
  for (const Live::Block& block : blocks) {
    const std::size_t size = element_count(block.axes) * place.element_size;
    copy(block, bytes.first(size));
    bytes = bytes.subspan(size);
  }
}

}  // namespace

Live::Live(Place place, std::shared_ptr<const void> owner)
    : place_(std::move(place)),
      owner_(std::move(owner)),
      size_(element_count(place_.axes) * place_.element_size),
      dense_(place_.device.empty() && is_row_major(place_.axes)) {}

void Live::write(std::uint64_t offset, Bytes bytes) const {
  const std::size_t width = place_.element_size;
  if (offset > size_ || bytes.size() > size_ - offset || offset % width != 0 ||
      bytes.size() % width != 0) {
    fail(ErrorKind::mismatch,
         "{} bytes at offset {} are not whole elements of a tensor of {} bytes", bytes.size(),
         offset, size_);
  }
  if (bytes.empty()) return;
  for_each_block(place_, offset, bytes,
                 [&](const Block& block, Bytes share) { upload(block, share); });
}

void Live::fill(std::uint64_t offset, MutableBytes out) const {
  if (dense_) {
    std::memcpy(out.data(), memory() + offset, out.size());
    return;
  }
  const std::size_t width = place_.element_size;
  const std::size_t skipped = offset % width;
  if (skipped != 0 || out.size() % width != 0) {
    const Buffer elements(ceil_div(skipped + out.size(), width) * width);
    fill(offset - skipped, elements.bytes());
    std::memcpy(out.data(), elements.data() + skipped, out.size());
    return;
  }
  for_each_block(place_, offset, out,
                 [&](const Block& block, MutableBytes share) { download(block, share); });
}

void Live::download(const Block& block, MutableBytes out) const {
  const std::size_t width = place_.element_size;
  const Bytes storage(static_cast<const std::byte*>(place_.address), extent(place_.axes) * width);
  strided(borrow(storage), width, block.offset, block.axes)->read(0, out);
}

void Live::upload(const Block& block, Bytes bytes) const {
  const std::size_t width = place_.element_size;
  Box box;
  std::uint64_t step = width;
  for (auto axis = block.axes.rbegin(); axis != block.axes.rend(); ++axis) {
    box.push_back({axis->size, step, axis->stride * width});
    step *= axis->size;
  }
  copy_box(bytes.data(), static_cast<std::byte*>(place_.address) + block.offset * width,
           std::move(box), width);
}

void prefer_huge_pages(MutableBytes memory) {
  constexpr std::size_t kHugePage = 2 << 20;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(kHugePage, kHugePage, start, size)) {
    ::madvise(start, size - size % kHugePage, MADV_HUGEPAGE);
  }
}

Node live_tensor(DType dtype, Shape shape, MutableBytes memory, std::shared_ptr<const void> owner) {
  auto source =
      std::make_shared<Live>(Live::Place{memory.data(), 1, {{memory.size(), 1}}}, std::move(owner));
  return Tensor{dtype, std::move(shape), std::move(source)};
}

}  // namespace ckpt
