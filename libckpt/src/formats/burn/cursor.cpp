#include "formats/burn/cursor.h"

#include <algorithm>

#include "core/fail.h"
#include "core/limits.h"
#include "formats/gzip/gzip.h"

namespace ckpt::formats::burn {
namespace {

// Little is read ahead in a plain file, where most of what follows may be stepped over.
constexpr std::size_t kPlainStep = 32 << 10;
constexpr std::size_t kInflatedStep = 512 << 10;

}  // namespace

Cursor::Cursor(SourcePtr file, bool gzipped)
    : file_(std::move(file)), inflated_(gzipped ? gzip::inflate(file_) : nullptr) {}

void Cursor::refill(std::size_t least) {
  if (least > limits::kStructureBytes) {
    fail(ErrorKind::corrupt, "malformed at byte {}: a value claims {} bytes", position(), least);
  }
  const std::size_t kept = window_.size() - used_;
  if (kept > 0) std::memmove(window_.data(), window_.data() + used_, kept);
  window_.resize(kept);
  window_start_ += std::exchange(used_, 0);
  // In steps, so that memory follows the data and not a stored length.
  while (window_.size() < least) {
    const std::size_t before = window_.size();
    window_.resize(before + read_more(window_.extend(gzipped() ? kInflatedStep : kPlainStep)));
    if (window_.size() == before) break;
  }
}

// `out` is the end of the window.
std::size_t Cursor::read_more(MutableBytes out) {
  if (gzipped()) return inflated_->read(out);
  const std::uint64_t offset = window_start_ + window_.size() - out.size();
  const std::size_t count = std::min<std::uint64_t>(out.size(), file_->size() - offset);
  file_->read(offset, out.first(count));
  return count;
}

void Cursor::copy(std::uint64_t count, const Sink& sink) {
  while (count > 0) {
    const std::string_view piece = peek(1).substr(0, count);
    if (piece.empty()) fail_at_end();
    sink(bytes_of(piece));
    advance(piece.size());
    count -= piece.size();
  }
}

SourcePtr Cursor::cut(std::uint64_t count) {
  SourcePtr bytes = slice(file_, position(), count);
  if (count <= window_.size() - used_) {
    advance(count);
  } else {
    window_start_ += std::exchange(used_, 0) + count;
    window_.clear();
  }
  return bytes;
}

void Cursor::check_to_end() {
  if (!gzipped()) return;
  while (const std::size_t count = peek(1).size()) advance(count);
}

void Cursor::fail_at_end() const {
  fail(ErrorKind::corrupt, "truncated: the record ends early, after {} bytes",
       window_start_ + window_.size());
}

}  // namespace ckpt::formats::burn
