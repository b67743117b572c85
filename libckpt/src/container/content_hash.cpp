#include <ckpt/checkpoint.h>

#include "codec/hash.h"
#include "container/chunk.h"
#include "io/pipeline.h"

namespace ckpt {
namespace {

Hash digest_of(const Source& source, const Work& work) {
  if (const std::optional<Summary> summary = source.summary()) return summary->digest;
  std::vector<Hash> blocks(ceil_div(source.size(), container::kBlockSize));
  const io::Batches batches({source.size()}, container::kBlockSize);
  io::run_batches(batches, work, [&](io::Pieces pieces, Buffer& scratch) {
    for (const auto& [item, offset, size] : pieces) {
      if (size == 0) continue;
      blocks[offset / container::kBlockSize] =
          codec::hash128(source.view(offset, scratch.resize(size)));
    }
  });
  return codec::hash128(std::as_bytes(std::span(blocks)));
}

}  // namespace

Hash content_hash(const Tensor& tensor, const Work& work) {
  std::string described(name(tensor.dtype));
  described += '\0';
  append_value<std::uint64_t>(described, tensor.shape.size());
  for (const std::uint64_t size : tensor.shape) append_value(described, size);
  if (tensor.source) append_value(described, digest_of(*tensor.source, work));
  return codec::hash128(bytes_of(described));
}

}  // namespace ckpt
