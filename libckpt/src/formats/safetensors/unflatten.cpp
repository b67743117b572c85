// From named tensors back to a tree. Somebody may have edited the file, so its tensors are the
// truth and the envelope is only believed where it fits them.
#include <algorithm>
#include <atomic>
#include <map>

#include "container/node_table.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/safetensors/envelope.h"
#include "formats/safetensors/safetensors.h"
#include "io/pipeline.h"

namespace ckpt::formats::safetensors {
namespace {

// Whether `source` holds `expected` at `offset`.
bool holds(const Source& source, std::uint64_t offset, Bytes expected) {
  const Buffer scratch(std::min(expected.size(), io::kPieceSize));
  for (std::size_t done = 0; done < expected.size(); done += scratch.size()) {
    const std::size_t count = std::min(scratch.size(), expected.size() - done);
    const Bytes found = source.view(offset + done, scratch.bytes().first(count));
    if (std::memcmp(found.data(), &expected[done], count) != 0) return false;
  }
  return true;
}

bool same_bytes(const SourcePtr& left, const SourcePtr& right) {
  std::atomic<bool> same = true;
  io::run_batches(io::Batches({left->size()}), {}, [&](io::Pieces pieces, Buffer& scratch) {
    for (const auto& [item, offset, size] : pieces) {
      if (same && !holds(*right, offset, left->view(offset, scratch.resize(size)))) same = false;
    }
  });
  return same;
}

// A tied tensor whose copies are compared as it is read, so that opening need not read them.
class Tied final : public Source {
 public:
  Tied(SourcePtr original, std::vector<Map::Entry> copies, std::string file)
      : original_(std::move(original)), copies_(std::move(copies)), file_(std::move(file)) {}

  std::uint64_t size() const override { return original_->size(); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    original_->read(offset, out);
    for (const auto& [name, copy] : copies_) {
      if (holds(*copy.tensor().source, offset, out)) continue;
      throw Error(ErrorKind::corrupt,
                  "it no longer equals the tensor that it is tied to; if that is meant, `ckpt "
                  "convert` unties them")
          .at_path(name.as_text())
          .in_file(file_);
    }
  }

  SourcePtr original_;
  std::vector<Map::Entry> copies_;
  std::string file_;
};

class Rebuilder {
 public:
  Rebuilder(const Map& tensors, const std::string& file)
      : file_(file), entries_(numbered(tensors)), used_(entries_.size()) {
    sources_.reserve(entries_.size());
    for (const Map::Entry* entry : entries_) sources_.push_back(entry->value.tensor().source);
  }

  // Nothing if the tree would leave out some tensor's bytes.
  std::optional<Node> rebuild(const Envelope& envelope, bool compare_now) {
    if (fingerprint(entries_) != envelope.fingerprint) {
      fail(ErrorKind::corrupt, "the header no longer fits the tree in its metadata");
    }
    const std::vector<Envelope::Copy> tied = tie(envelope.copies, compare_now);
    Node root = container::decode_tree(envelope.tree, [&](std::uint64_t number, const Tensor&) {
      used_[checked(number)] = true;
      return sources_[number];
    });
    for (const auto [number, original] : tied) used_[number] = used_[original];
    if (std::ranges::find(used_, false) != used_.end()) return std::nullopt;
    return root;
  }

 private:
  std::size_t checked(std::uint64_t number) const {
    if (number >= entries_.size()) fail(ErrorKind::corrupt, "the header has no tensor {}", number);
    return number;
  }

  // Returns the copies that now share their original's source.
  std::vector<Envelope::Copy> tie(std::span<const Envelope::Copy> copies, bool compare_now) {
    std::vector<Envelope::Copy> tied;
    std::map<std::uint64_t, std::vector<Map::Entry>> unchecked;
    std::vector<bool> is_copy(entries_.size());
    for (const auto [number, original] : copies) {
      const SourcePtr &copy = sources_[checked(number)], &first = sources_[checked(original)];
      const bool in_order = original < number && (tied.empty() || tied.back().number < number);
      if (!in_order || is_copy[original] || copy->size() != first->size()) {
        fail(ErrorKind::corrupt, "the ties in its metadata are malformed");
      }
      if (compare_now && !same_bytes(first, copy)) continue;
      if (!compare_now) unchecked[original].push_back(*entries_[number]);
      is_copy[number] = true;
      tied.push_back({number, original});
    }
    for (auto& [original, group] : unchecked) {
      sources_[original] = std::make_shared<Tied>(sources_[original], std::move(group), file_);
    }
    for (const auto [number, original] : tied) sources_[number] = sources_[original];
    return tied;
  }

  const std::string& file_;
  std::vector<const Map::Entry*> entries_;
  std::vector<SourcePtr> sources_;
  std::vector<bool> used_;
};

std::optional<Checkpoint> open_envelope(const Contents& contents, const std::string& file,
                                        const OpenOptions& options) {
  const Node* text = contents.metadata.find(kEnvelopeKey);
  if (!text && contents.untouched) fail(ErrorKind::corrupt, "its header has lost {}", kEnvelopeKey);
  if (!text) return std::nullopt;
  try {
    Envelope envelope = envelope_from(text->as_text());
    const bool compare_now = options.thorough || !contents.untouched;
    std::optional<Node> root = Rebuilder(contents.tensors, file).rebuild(envelope, compare_now);
    if (!root) return std::nullopt;
    return Checkpoint{std::move(*root), std::move(envelope.metadata)};
  } catch (const Error& error) {
    // Where no other program has saved the file, a misfit is damage and not an edit.
    if (contents.untouched || error.kind() != ErrorKind::corrupt) throw;
    return std::nullopt;
  }
}

bool is_default(const Map& metadata) {
  return std::ranges::equal(metadata, default_metadata(), [](const auto& left, const auto& right) {
    return left.key == right.key && left.value == right.value;
  });
}

}  // namespace

Checkpoint unflatten(Contents contents, const std::string& file, const OpenOptions& options) {
  std::optional<Checkpoint> carried = open_envelope(contents, file, options);
  if (carried) contents.metadata.erase(kEnvelopeKey);
  Checkpoint checkpoint = carried ? std::move(*carried) : Checkpoint{std::move(contents.tensors)};
  if (!is_default(contents.metadata) && !checkpoint.metadata.find(kForeignKey)) {
    checkpoint.metadata.set(kForeignKey, std::move(contents.metadata));
  }
  checkpoint.format = Format::safetensors;
  return checkpoint;
}

std::optional<Checkpoint> open(const Input& input, const OpenOptions& options) {
  if (!looks_like_file(input.head)) return std::nullopt;
  return unflatten(read_file(input.bytes), input.name, options);
}

}  // namespace ckpt::formats::safetensors
