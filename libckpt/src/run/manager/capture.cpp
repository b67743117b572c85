#include "run/manager/capture.h"

#include <ckpt/live.h>
#include <ckpt/walk.h>

#include <unordered_map>

#include "io/pipeline.h"

namespace ckpt::manager {
namespace {

constexpr std::uint64_t kAlignment = 64;
// A small state is one batch, and is copied before a second thread could start.
constexpr std::size_t kPieceSize = 1 << 20;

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
      sources[item]->read(offset, memory.bytes().subspan(starts[item] + offset, size));
    }
  };
  io::run_batches(io::Batches(io::sizes_of(sources), kPieceSize), {.threads = threads},
                  copy_pieces);
  return copy;
}

}  // namespace ckpt::manager
