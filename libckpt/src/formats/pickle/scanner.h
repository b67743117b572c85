#pragma once

#include <ckpt/source.h>

#include <string>

#include "formats/pickle/opcodes.h"

namespace ckpt::formats::pickle {

struct Instruction {
  Op op;
  // A fixed-width operand, or else the length of the payload.
  std::uint64_t number = 0;
  std::uint64_t payload_offset = 0;
};

// Cuts a pickle into instructions. Payloads are skipped unless asked for.
class Scanner {
 public:
  Scanner(const Source& source, std::uint64_t start) : source_(source), window_offset_(start) {}

  std::uint64_t position() const { return window_offset_ + cursor_; }
  Instruction next();
  std::string payload(const Instruction& instruction) const;

 private:
  std::uint8_t next_byte() {
    if (cursor_ >= window_.size()) refill();
    return window_[cursor_++];
  }
  std::uint64_t next_number(std::size_t width);
  Instruction with_payload(Op op, std::size_t length_width);
  Instruction with_lines(Op op, int count);
  void refill();

  const Source& source_;
  std::string window_;
  std::uint64_t window_offset_;
  std::uint64_t cursor_ = 0;  // May be past the window.
};

}  // namespace ckpt::formats::pickle
