#include "container/encoder.h"

#include <ckpt/walk.h>

#include <algorithm>

#include "codec/hash.h"
#include "codec/scratch.h"
#include "container/node_table.h"
#include "container/pairing.h"
#include "container/standing.h"
#include "core/fail.h"
#include "io/pipeline.h"

namespace ckpt::container {

static_assert(io::kPieceSize == kBlockSize);

Encoder::Encoder(OutputStream& output, const Map& metadata, const SaveOptions& options)
    : output_(output), work_(options.work) {
  index_.prologue.metadata = encode_tree(metadata);
  if (!options.base.empty()) base_.emplace(options.base);
}

void Encoder::begin(const Features& features) {
  if (records_) return;
  if (features.base) index_.prologue.base = base_->link();
  records_.emplace(output_, features);
  records_->write(RecordType::prologue, index_.prologue.encode());
}

// Numbers the fragment's new blobs, finds their references, and returns its node table.
std::string Encoder::take_fragment(const Fragment& fragment, bool whole) {
  pending_.clear();
  first_pending_ = index_.blobs.size();
  std::string table = fragment.encode([&](const Tensor& tensor) {
    Numbered& known = numbers_[tensor.source.get()];
    if (known.source.expired()) {
      known = {tensor.source, static_cast<std::uint32_t>(first_pending_ + pending_.size())};
      pending_.push_back({tensor.source, tensor.dtype});
    }
    return known.number;
  });
  const bool may_pair = whole && std::ranges::count_if(pending_, [](const PendingBlob& blob) {
                                   return blob.source->size() >= kSmallestPredictedBlob;
                                 }) > 1;
  if (may_pair || base_) {
    const std::vector<std::string> paths = paths_in(fragment);
    if (may_pair) refer_within_file(pending_, paths, work_);
    if (base_) base_->refer_to(pending_, paths, work_);
  }
  return table;
}

// Where each pending blob first occurs.
std::vector<std::string> Encoder::paths_in(const Fragment& fragment) const {
  const std::string prefix = fragment.path();
  std::vector<std::string> paths(pending_.size());
  std::vector<bool> placed(pending_.size());
  walk(fragment.value, [&](const std::string& path, const Node& node) {
    if (!node.is(Kind::tensor) || !node.tensor().source) return true;
    const std::uint32_t number = numbers_.at(node.tensor().source.get()).number;
    if (number < first_pending_) return true;
    std::string& known = paths[number - first_pending_];
    // A tensor that the model shares with another part belongs to the model.
    if (!placed[number - first_pending_] || standing_of(path) < standing_of(known)) {
      known = join_path(prefix, path);
    }
    placed[number - first_pending_] = true;
    return true;
  });
  return paths;
}

void Encoder::write_table(std::string table) {
  records_->write(RecordType::tree, table);
  index_.fragments.push_back({std::move(table), records_->offset()});
  index_.blobs.resize(first_pending_ + pending_.size(), {.digest = codec::hash128({})});
}

void Encoder::add_whole(const Node& root) {
  std::string table = take_fragment({{}, root}, true);
  Features features{.tree_first = true};
  for (const PendingBlob& blob : pending_) {
    if (blob.reference_source)
      (blob.reference.in_base ? features.base : features.references) = true;
  }
  begin(features);
  write_table(std::move(table));
  write_pending();
}

void Encoder::add(const Fragment& fragment) {
  announce(fragment);
  write_pending();
}

void Encoder::announce(const Fragment& fragment) {
  std::string table = take_fragment(fragment, false);
  begin({.base = base_.has_value()});
  write_table(std::move(table));
  announced_offset_ = 0;
}

void Encoder::write_pending() {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(pending_.size());
  for (const PendingBlob& blob : pending_) sizes.push_back(blob.source->size());
  write_chunks(
      std::move(sizes),
      [&](std::size_t item, std::uint64_t offset, MutableBytes scratch) {
        return pending_[item].source->view(offset, scratch);
      },
      0);
  pending_.clear();
}

void Encoder::add_blocks(Bytes bytes) {
  write_chunks(
      {bytes.size()},
      [&](std::size_t, std::uint64_t offset, MutableBytes scratch) {
        return bytes.subspan(offset, scratch.size());
      },
      announced_offset_);
  announced_offset_ += bytes.size();
}

// Item i is the part of pending blob i from `start` on.
void Encoder::write_chunks(
    std::vector<std::uint64_t> sizes,
    const std::function<Bytes(std::size_t, std::uint64_t, MutableBytes)>& view,
    std::uint64_t start) {
  // A batch's buffer has a byte of Finiteness for each piece, and then the records.
  const auto produce = [&](io::Pieces pieces, Buffer& out) {
    out.extend(pieces.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const auto [item, offset, size] = pieces[i];
      if (size == 0) continue;
      const PendingBlob& blob = pending_[item];
      const codec::Scratch room(size);
      const Bytes block = view(item, offset, room.bytes());
      const ChunkHeader header{.blob = static_cast<std::uint32_t>(first_pending_ + item),
                               .block = static_cast<std::uint32_t>((start + offset) / kBlockSize),
                               .reference = blob.reference};

      const Predictor predictor = blob.reference.predictor;
      const codec::Scratch reference_room(
          blob.reference_source ? codec::reference_size(predictor, size) : 0);
      const Bytes reference =
          blob.reference_source
              ? blob.reference_source->view(codec::reference_size(predictor, start + offset),
                                            reference_room.bytes())
              : Bytes();
      const Finiteness found = encode_chunk(header, blob.dtype, block, reference, out);
      store(out.data() + i, found);
    }
  };
  const auto consume = [&](io::Pieces pieces, Buffer& out) {
    const MutableBytes records = out.bytes().subspan(pieces.size());
    Bytes left = records;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      if (pieces[i].size > 0) note_chunk(left, load<Finiteness>(out.data() + i));
    }
    records_->write_prepared(records);
  };
  io::run_in_order(io::Batches(std::move(sizes)), work_, produce, consume);
}

// Enters the first of some prepared records into the index, and removes it from `records`.
void Encoder::note_chunk(Bytes& records, Finiteness finiteness) {
  Bytes payload = take_prepared(records);
  const auto size = static_cast<std::uint32_t>(payload.size());
  const ChunkHeader header = ChunkHeader::take(payload);
  index_.chunks.push_back({size, tag_of(header.hash)});
  BlobEntry& entry = index_.blobs[header.blob];
  entry.finiteness = std::max(entry.finiteness, finiteness);
  block_hashes_.append(header.hash);
  if (header.block + 1 ==
      ceil_div(pending_[header.blob - first_pending_].source->size(), kBlockSize)) {
    entry.digest = codec::hash128(block_hashes_.bytes());
    block_hashes_.clear();
  }
}

void Encoder::finish() {
  begin({});
  std::string end;
  append_value(end, records_->offset());
  records_->write(RecordType::index, index_.encode());
  records_->write(RecordType::end, end);
}

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  Encoder encoder(output, checkpoint.metadata, options);
  encoder.add_whole(checkpoint.root);
  encoder.finish();
}

}  // namespace ckpt::container
