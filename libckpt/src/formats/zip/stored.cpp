#include "formats/zip/stored.h"

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "core/bytes.h"
#include "formats/zip/layout.h"
#include "io/pipeline.h"

namespace ckpt::formats::zip {
namespace {

constexpr std::size_t kTinyEntry = 4096;

struct Range {
  std::uint64_t begin, end;

  std::uint64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// A set of byte positions.
class Coverage {
 public:
  // The first part of `range` that is not in the set; empty if there is none.
  Range first_gap(Range range) const {
    const auto next = ends_.upper_bound(range.begin);
    if (next != ends_.begin()) {
      range.begin = std::clamp(std::prev(next)->second, range.begin, range.end);
    }
    if (next != ends_.end()) range.end = std::min(range.end, next->first);
    return range;
  }

  // `gap` is outside the set.
  void add(Range gap) {
    if (const auto joined = ends_.extract(gap.end)) gap.end = joined.mapped();
    const auto next = ends_.upper_bound(gap.begin);
    if (next != ends_.begin() && std::prev(next)->second == gap.begin) {
      std::prev(next)->second = gap.end;
    } else {
      ends_.emplace_hint(next, gap.begin, gap.end);
    }
  }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // By beginning. No two ranges touch.
};

class Stored final : public Source {
 public:
  Stored(ArchivePtr archive, const Entry& entry)
      : archive_(std::move(archive)),
        entry_(entry),
        state_(entry.crc == 0 ? State::trusted : State::undecided) {}

  std::uint64_t size() const override { return entry_.size; }

  void check() const override {
    Buffer scratch;
    start();
    while (state_ == State::undecided) {
      const Range gap = first_gap({0, size()});
      fill(gap.begin, scratch.resize(std::min<std::uint64_t>(gap.size(), io::kPieceSize)));
    }
    throw_if_damaged();
  }

 private:
  enum class State : std::uint8_t { undecided, trusted, damaged };

  void fill(std::uint64_t offset, MutableBytes out) const override {
    // A tiny entry is checked at once: coming back for the rest would defeat the file's read-ahead.
    if (state_ == State::undecided && out.size() < size() && size() <= kTinyEntry) {
      const Buffer whole(size());
      fill(0, whole.bytes());
      std::memcpy(out.data(), whole.data() + offset, out.size());
      return;
    }
    archive_->file()->read(start() + offset, out);
    if (state_ == State::undecided) {
      if (out.size() == size()) {
        decide(crc_of(out));
      } else {
        account_for(offset, out);
      }
    }
    throw_if_damaged();
  }

  std::uint64_t start() const {
    if (start_ == 0) start_ = archive_->data_offset(entry_);
    return start_;
  }

  Range first_gap(Range range) const {
    const std::scoped_lock lock(mutex_);
    return coverage_.first_gap(range);
  }

  // A CRC is the XOR of those of its parts, each moved on by the number of bytes after it.
  void account_for(std::uint64_t offset, Bytes bytes) const {
    const Range range{offset, offset + bytes.size()};
    for (Range gap = first_gap(range); gap.size() > 0; gap = first_gap(range)) {
      const std::uint32_t share =
          crc32_combine(crc_of(bytes.subspan(gap.begin - offset, gap.size())), 0,
                        static_cast<z_off_t>(size() - gap.end));
      const std::scoped_lock lock(mutex_);
      if (coverage_.first_gap(gap) != gap) continue;  // Another thread read some of it meanwhile.
      coverage_.add(gap);
      crc_ ^= share;
      if (coverage_.first_gap({0, size()}).size() == 0) decide(crc_);
    }
  }

  void decide(std::uint32_t crc) const {
    state_ = crc == entry_.crc ? State::trusted : State::damaged;
  }

  void throw_if_damaged() const {
    if (state_ == State::damaged) throw archive_->damage(entry_, "is damaged: its CRC is wrong");
  }

  ArchivePtr archive_;
  const Entry& entry_;
  mutable std::atomic<std::uint64_t> start_ = 0;  // 0 until the local header has been read.
  mutable std::atomic<State> state_;
  mutable std::uint32_t crc_ = 0;
  mutable std::mutex mutex_;
  mutable Coverage coverage_;
};

}  // namespace

SourcePtr open_stored(ArchivePtr archive, const Entry& entry) {
  return std::make_shared<Stored>(std::move(archive), entry);
}

}  // namespace ckpt::formats::zip
