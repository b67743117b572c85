#include "run/manager/capture.h"

#include <ckpt/live.h>
#include <ckpt/walk.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <unordered_map>

#include "io/pipeline.h"

namespace ckpt::manager {
namespace {

constexpr std::uint64_t kAlignment = 64;
// A small state is one batch, and is copied before a second thread could start.
constexpr std::size_t kPieceSize = 1 << 20;
// A state larger than this would only flush the cache.
constexpr std::uint64_t kCacheableBytes = 16 << 20;

// Writes past the cache, which spares reading the lines that it replaces. `to` is aligned. Memory
// sets the pace, so wider vectors chosen at run time would gain nothing.
void copy_streaming(const std::byte* from, MutableBytes to) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<std::uint32_t, 4> lanes;
  const std::size_t step = hn::Lanes(lanes) * sizeof(std::uint32_t);
  std::size_t at = 0;
  for (; at + step <= to.size(); at += step) {
    const auto vector = hn::LoadU(lanes, reinterpret_cast<const std::uint32_t*>(from + at));
    hn::Stream(vector, lanes, reinterpret_cast<std::uint32_t*>(to.data() + at));
  }
  hwy::FlushStream();
  std::memcpy(to.data() + at, from + at, to.size() - at);
}

// Bytes that will be in the buffer by the time that they are read.
class Captured final : public Source {
 public:
  Captured(const Buffer& memory, std::uint64_t start, std::uint64_t size)
      : memory_(memory), start_(start), size_(size) {}

  std::uint64_t size() const override { return size_; }
  const std::byte* data() const override { return memory_.data() + start_; }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    std::memcpy(out.data(), data() + offset, out.size());
  }

  const Buffer& memory_;
  std::uint64_t start_, size_;
};

}  // namespace

Node capture(const Node& state, Buffer& memory, unsigned threads) {
  std::vector<SourcePtr> sources;
  std::vector<std::uint64_t> starts;
  std::unordered_map<const Source*, SourcePtr> copies;
  std::uint64_t end = 0;
  const std::function<Node(const Node&)> relocate = [&](const Node& node) -> Node {
    Tensor tensor = node.tensor();
    // A quantized tensor's scales are tensors too.
    if (!tensor.attributes.is_scalar()) {
      tensor.attributes = replace_tensors(tensor.attributes, relocate);
    }
    if (!tensor.source) return tensor;
    SourcePtr& copy = copies[tensor.source.get()];
    if (!copy) {
      copy = std::make_shared<Captured>(memory, end, tensor.source->size());
      sources.push_back(tensor.source);
      starts.push_back(end);
      end += ceil_div(copy->size(), kAlignment) * kAlignment;
    }
    tensor.source = copy;
    return tensor;
  };
  Node copy = replace_tensors(state, relocate);

  if (!memory.data() || end > memory.size()) {
    memory = Buffer();
    prefer_huge_pages(memory.resize(end));
  }
  const auto copy_pieces = [&](io::Pieces pieces, Buffer&) {
    for (const auto& [item, offset, size] : pieces) {
      const MutableBytes to = memory.bytes().subspan(starts[item] + offset, size);
      if (const std::byte* from = sources[item]->data(); from && end > kCacheableBytes) {
        copy_streaming(from + offset, to);
      } else {
        sources[item]->read(offset, to);
      }
    }
  };
  io::run_batches(io::Batches(io::sizes_of(sources), kPieceSize), {.threads = threads},
                  copy_pieces);
  return copy;
}

}  // namespace ckpt::manager
