#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <future>
#include <limits>

#include "core/fail.h"
#include "formats/gzip/gzip.h"
#include "io/input.h"

namespace ckpt::formats::gzip {
namespace {

class Inflater final : public InputStream {
 public:
  Inflater(SourcePtr file, bool is_gzip) : file_(std::move(file)), is_gzip_(is_gzip) {
    isal_inflate_init(&state_);
    state_.crc_flag = is_gzip ? ISAL_GZIP : ISAL_DEFLATE;
  }

  std::string name() const override { return "compressed data"; }

  std::size_t read(MutableBytes out) override {
    const std::uint32_t room =
        std::min<std::size_t>(out.size(), std::numeric_limits<std::uint32_t>::max());
    while (true) {
      if (state_.avail_in == 0) refill();
      const bool exhausted = state_.avail_in == 0;
      if (state_.block_state == ISAL_BLOCK_FINISH) {
        if (exhausted || !is_gzip_) return 0;
        begin_next_member();
      }
      state_.next_out = reinterpret_cast<std::uint8_t*>(out.data());
      state_.avail_out = room;
      const int status = isal_inflate(&state_);
      if (status == ISAL_INCORRECT_CHECKSUM) {
        fail(ErrorKind::corrupt, "damaged: its contents do not match the gzip CRC and length");
      }
      if (status < 0) fail(ErrorKind::corrupt, "damaged: its compressed data cannot be inflated");
      if (state_.avail_out < room) return room - state_.avail_out;
      if (exhausted && state_.block_state != ISAL_BLOCK_FINISH) {
        fail(ErrorKind::corrupt, "truncated: its compressed data ends early, after {} bytes",
             position_);
      }
    }
  }

 private:
  static constexpr std::size_t kInputSize = 128 << 10;

  void refill() {
    file_->read(position_,
                input_.resize(std::min<std::uint64_t>(kInputSize, file_->size() - position_)));
    position_ += input_.size();
    state_.next_in = reinterpret_cast<std::uint8_t*>(input_.data());
    state_.avail_in = input_.size();
  }

  // Burn writes one member, but bgzip and `cat` make several.
  void begin_next_member() {
    isal_inflate_reset(&state_);
    state_.crc_flag = ISAL_GZIP;
  }

  SourcePtr file_;
  bool is_gzip_;
  std::uint64_t position_ = 0;
  Buffer input_;
  inflate_state state_;  // Too large to zero for each of many tiny inputs.
};

// Inflating cannot be shared out, so it runs on a second thread while the reader uses the result.
// A reader that only looks at the start needs no thread.
class InflaterAhead final : public InputStream {
 public:
  explicit InflaterAhead(SourcePtr file) : inflater_(std::move(file), true) {}

  std::string name() const override { return inflater_.name(); }

  std::size_t read(MutableBytes out) override {
    if (unread_.empty()) take_next();
    const std::size_t count = std::min(out.size(), unread_.size());
    std::ranges::copy(unread_.first(count), out.begin());
    unread_ = unread_.subspan(count);
    return count;
  }

 private:
  static constexpr std::size_t kFirstSize = 16 << 10, kBlockSize = 4 << 20;

  void take_next() {
    const bool is_first = current_.data() == nullptr;
    const std::size_t size =
        pending_.valid() ? pending_.get() : inflater_.read(next_.resize(kFirstSize));
    std::swap(current_, next_);
    unread_ = current_.bytes().first(size);
    if (is_first || size == 0) return;
    pending_ = std::async([this] { return io::read_fully(inflater_, next_.resize(kBlockSize)); });
  }

  Inflater inflater_;
  Buffer current_, next_;
  Bytes unread_;
  std::future<std::size_t> pending_;  // Last, because destroying it waits for the thread.
};

}  // namespace

std::unique_ptr<InputStream> inflate(SourcePtr file) {
  return std::make_unique<InflaterAhead>(std::move(file));
}

std::unique_ptr<InputStream> inflate_raw(SourcePtr data) {
  return std::make_unique<Inflater>(std::move(data), false);
}

}  // namespace ckpt::formats::gzip
