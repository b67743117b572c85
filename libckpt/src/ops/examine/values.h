// Reading tensors as numbers, piece by piece and on all cores.
#pragma once

#include <ckpt/tree.h>

#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "io/pipeline.h"

namespace ckpt::examine {

// A tensor that holds_numbers(). Its source and `path`, which errors name, must outlive this.
class Values {
 public:
  Values(const Tensor& tensor, std::string_view path);

  DType dtype() const { return dtype_; }
  std::uint64_t count() const { return count_; }
  // Bytes for each value, rounded up.
  std::size_t width() const;
  // `first` is a multiple of 8, so that packed values start on a byte.
  // `scratch` has room for `length * width()` bytes.
  Bytes read(std::uint64_t first, std::size_t length, MutableBytes scratch) const;
  // Decodes from value `first` of what read() gave.
  void widen(Bytes bytes, std::size_t first, std::span<double> out) const;
  void check() const;

 private:
  const Source& source_;
  DType dtype_;
  std::string_view path_;
  std::uint64_t count_;
};

bool holds_numbers(const Tensor& tensor);
std::uint64_t count_values(const Tensor& tensor);
// Whether float64 cannot hold every value.
inline bool is_wide_integer(DType dtype) { return dtype == DType::int64 || dtype == DType::uint64; }

// Adds up `measure(piece, scratch)` for each item. The pieces are added in their order, so that
// rounding does not depend on the threads.
template <class Sum, class Measure>
std::vector<Sum> sum_pieces(std::vector<std::uint64_t> sizes, const Work& work,
                            const Measure& measure) {
  std::vector<Sum> sums(sizes.size());
  std::mutex mutex;
  std::map<std::pair<std::size_t, std::uint64_t>, std::vector<Sum>> waiting;  // By first piece.
  const auto produce = [&](io::Pieces pieces, Buffer& scratch) {
    std::vector<Sum> parts;
    parts.reserve(pieces.size());
    for (const io::Piece& piece : pieces) parts.push_back(measure(piece, scratch));
    const std::scoped_lock lock(mutex);
    waiting[{pieces[0].item, pieces[0].offset}] = std::move(parts);
  };
  const auto consume = [&](io::Pieces pieces, Buffer&) {
    std::unique_lock lock(mutex);
    const auto parts = waiting.extract({pieces[0].item, pieces[0].offset});
    lock.unlock();
    for (std::size_t i = 0; i < pieces.size(); ++i) sums[pieces[i].item] += parts.mapped()[i];
  };
  io::run_in_order(io::Batches(std::move(sizes)), work, produce, consume);
  return sums;
}

}  // namespace ckpt::examine
