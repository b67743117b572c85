#include "container/chunk.h"

#include <atomic>
#include <utility>

#include "codec/hash.h"
#include "codec/scratch.h"
#include "core/fail.h"

namespace ckpt::container {
namespace {

constexpr std::size_t kBlockAt = 4, kHashAt = 8, kReferenceAt = 24, kPredictorAt = 28;
constexpr std::size_t kHeaderSize = 29;
constexpr std::uint8_t kInBase = 0x80;

}  // namespace

ChunkHeader ChunkHeader::take(Bytes& payload) {
  if (payload.size() < kHeaderSize) fail(ErrorKind::corrupt, "a chunk is too short");
  const auto prediction = load<std::uint8_t>(&payload[kPredictorAt]);
  const ChunkHeader header{
      .blob = load<std::uint32_t>(payload.data()),
      .block = load<std::uint32_t>(&payload[kBlockAt]),
      .hash = load<Hash>(&payload[kHashAt]),
      .reference = {static_cast<Predictor>(prediction & ~kInBase), (prediction & kInBase) != 0,
                    load<std::uint32_t>(&payload[kReferenceAt])}};
  if (header.reference.predictor > codec::kLastPredictor) {
    fail(ErrorKind::corrupt, "a chunk names no known predictor");
  }
  payload = payload.subspan(kHeaderSize);
  return header;
}

Finiteness encode_chunk(ChunkHeader header, DType dtype, Bytes block, Bytes reference,
                        Buffer& out) {
  const std::size_t start = out.size();
  out.extend(kRecordHeaderSize + kHeaderSize);
  Predictor& predictor = header.reference.predictor;
  bool surely_finite = false;
  if (predictor == Predictor::none) {
    surely_finite = codec::encode_block(block, codec::layout_of(dtype), out);
  } else {
    predictor = codec::encode_predicted(block, codec::layout_of(dtype), predictor, reference, out);
  }
  if (predictor == Predictor::none) header.reference = {};

  const MutableBytes record = out.bytes().subspan(start);
  const MutableBytes fields = record.subspan(kRecordHeaderSize);
  store(fields.data(), header.blob);
  store(&fields[kBlockAt], header.block);
  // Coding came first, since it can write while it waits for the block to come from memory.
  store(&fields[kHashAt], codec::hash128(block));
  store(&fields[kReferenceAt], header.reference.blob);
  store<std::uint8_t>(&fields[kPredictorAt], static_cast<std::uint8_t>(predictor) |
                                                 (header.reference.in_base ? kInBase : 0));
  prepare_record(RecordType::chunk, false, record);
  return surely_finite ? Finiteness::finite : finiteness(dtype, block);
}

void decode_chunk(const ChunkHeader& header, DType dtype, Bytes coded,
                  const ReadReference& read_reference, MutableBytes block, Route route) {
  const Predictor predictor = header.reference.predictor;
  // The hash is then taken of a second copy, which stays in the cache.
  const bool echoes = route == Route::uncached && predictor == Predictor::none &&
                      reinterpret_cast<std::uintptr_t>(block.data()) % codec::kCacheLine == 0;
  const codec::Scratch near(echoes ? block.size() : 0);
  const MutableBytes echo = echoes ? std::exchange(block, near.bytes()) : MutableBytes();
  if (predictor == Predictor::none) {
    codec::decode_block(coded, block, echo);
  } else {
    if (!read_reference) fail(ErrorKind::corrupt, "a chunk has a reference that was not announced");
    const codec::Scratch reference(codec::reference_size(predictor, block.size()));
    read_reference(header.reference, header.block * codec::reference_size(predictor, kBlockSize),
                   reference.bytes());
    codec::decode_predicted(coded, codec::layout_of(dtype).width, predictor, reference.bytes(),
                            block);
  }
  if (codec::hash128(block) != header.hash) {
    fail(ErrorKind::corrupt, "its data is damaged: the checksum does not match");
  }
}

BlockSource::BlockSource(const BlobShape& shape) : shape_(shape) {
  static std::atomic<std::uint64_t> sources = 0;
  id_ = ++sources;
}

void BlockSource::fill(std::uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const std::uint64_t block = offset / kBlockSize;
    const std::size_t within = offset % kBlockSize;
    const std::size_t count = std::min(out.size(), shape_.block_size(block) - within);
    if (count == shape_.block_size(block)) {
      decode(block, out.first(count));
    } else {
      fill_part(block, within, out.first(count));
    }
    delivered(block, count);
    out = out.subspan(count);
    offset += count;
  }
}

void BlockSource::fill_part(std::uint64_t block, std::size_t within, MutableBytes out) const {
  struct Kept {
    std::uint64_t source = 0, block = 0;
    Buffer bytes;
  };
  thread_local Kept last;
  // Taken out, since decoding may fail, or come back here for a reference.
  Kept kept = std::exchange(last, {});
  if (kept.source != id_ || kept.block != block) {
    kept.bytes.clear();
    decode(block, kept.bytes.resize(shape_.block_size(block)));
    kept.source = id_;
    kept.block = block;
  }
  std::memcpy(out.data(), kept.bytes.data() + within, out.size());
  last = std::move(kept);
}

}  // namespace ckpt::container
