// codec_speed FILE [SELECT]: codes a checkpoint's tensors on one core, from memory to memory, as
// whole records with both checksums. Prints JSON.
#include <ckpt/ckpt.h>
#include <ckpt/json.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>

#include "codec/kernels.h"
#include "container/chunk.h"

namespace ckpt {
namespace {

using namespace container;

struct Block {
  DType dtype;
  std::size_t offset, size;
};

template <class Run>
double median_seconds(const Run& run) {
  std::array<double, 5> seconds{};
  run();
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    run();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

Map measure(const Buffer& raw, std::span<const Block> blocks) {
  Buffer coded(raw.size() + (1 << 20));
  const Buffer back(raw.size());
  const double encode = median_seconds([&] {
    coded.clear();
    for (const auto& [dtype, offset, size] : blocks) {
      encode_chunk({}, dtype, raw.bytes().subspan(offset, size), {}, coded);
    }
  });
  const double decode = median_seconds([&] {
    Bytes records = coded.bytes();
    for (const auto& [dtype, offset, size] : blocks) {
      Bytes payload = take_prepared(records);
      const ChunkHeader header = ChunkHeader::take(payload);
      decode_chunk(header, dtype, payload, {}, back.bytes().subspan(offset, size));
    }
  });
  if (text_of(back.bytes()) != text_of(raw.bytes()))
    throw Error(ErrorKind::corrupt, "not lossless");
  return {{"raw", raw.size()}, {"coded", coded.size()}, {"encode", encode}, {"decode", decode}};
}

Map measure_targets(const Node& root) {
  Buffer raw;
  std::vector<Block> blocks;
  std::set<const Source*> seen;
  for (const NamedTensor& named : tensors(root)) {
    const Source& source = *named.tensor().source;
    if (!seen.insert(&source).second) continue;
    for (std::size_t offset = 0; offset < source.size(); offset += kBlockSize) {
      const std::size_t size = std::min(kBlockSize, source.size() - offset);
      blocks.push_back({named.tensor().dtype, raw.size(), size});
      source.read(offset, raw.extend(size));
    }
  }
  Map results;
  for (const std::int64_t target : codec::runnable_targets()) {
    if (results.size() == 2) break;
    hwy::SetSupportedTargetsForTest(target);
    results.set(hwy::TargetName(target), measure(raw, blocks));
  }
  return results;
}

}  // namespace
}  // namespace ckpt

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const ckpt::Node root =
      ckpt::find_path(ckpt::open(argv[1]).root, argc > 2 ? argv[2] : "").value();
  std::puts(ckpt::to_json(ckpt::measure_targets(root)).c_str());
}
