#include "core/box.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/bytes.h"

namespace ckpt {
namespace {

constexpr std::size_t kCacheLine = 64;
// Every CPU has vectors this wide, and wider ones would only wait for memory.
constexpr std::size_t kVectorSize = 16;
using Vector = std::uint8_t __attribute__((vector_size(kVectorSize)));

// The elements of one half of both vectors, by turns.
template <std::size_t kWidth, std::size_t kHalf, std::size_t... kByte>
Vector interleave(Vector left, Vector right, std::index_sequence<kByte...>) {
  return __builtin_shufflevector(left, right,
                                 (kByte / kWidth % 2 * kVectorSize + kHalf * kVectorSize / 2 +
                                  kByte / kWidth / 2 * kWidth + kByte % kWidth)...);
}

// Of a square that is one vector wide.
template <std::size_t kWidth>
void transpose(const std::byte* from, std::uint64_t from_step, std::byte* to,
               std::uint64_t to_step) {
  constexpr std::size_t kSide = kVectorSize / kWidth;
  constexpr auto kBytes = std::make_index_sequence<kVectorSize>();
  std::array<Vector, kSide> lines;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kSide; ++i) lines[i] = load<Vector>(from + i * from_step);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < kSide; round *= 2) {
    const std::array<Vector, kSide> before = lines;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      lines[2 * i] = interleave<kWidth, 0>(before[i], before[i + kSide / 2], kBytes);
      lines[2 * i + 1] = interleave<kWidth, 1>(before[i], before[i + kSide / 2], kBytes);
    }
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kSide; ++i) store(to + i * to_step, lines[i]);
}

// Calls `copy` for every `side`-th row and column, in strips that fill whole cache lines.
template <class Copy>
void for_each_square(const std::byte* from, std::byte* to, Dimension rows, Dimension columns,
                     std::size_t side, std::size_t width, const Copy& copy) {
  const std::size_t strip = std::max<std::size_t>(kCacheLine / width, 16);
  for (std::uint64_t left = 0; left < columns.size; left += strip) {
    const std::uint64_t right = std::min(columns.size, left + strip);
    for (std::uint64_t row = 0; row < rows.size; row += side) {
      for (std::uint64_t column = left; column < right; column += side) {
        copy(from + row * rows.from_step + column * columns.from_step,
             to + row * rows.to_step + column * columns.to_step);
      }
    }
  }
}

template <std::size_t kWidth>
void copy_matrix(const std::byte* from, std::byte* to, Dimension rows, Dimension columns) {
  constexpr std::size_t kSide = kVectorSize / kWidth;
  const auto copy_singly = [&](std::uint64_t top, std::uint64_t left, std::uint64_t bottom) {
    for_each_square(from + top * rows.from_step + left * columns.from_step,
                    to + top * rows.to_step + left * columns.to_step,
                    {bottom - top, rows.from_step, rows.to_step},
                    {columns.size - left, columns.from_step, columns.to_step}, 1, kWidth,
                    [](const std::byte* in, std::byte* out) { std::memcpy(out, in, kWidth); });
  };
  Dimension square_rows = rows, square_columns = columns;
  const bool transposes = rows.from_step == kWidth && columns.to_step == kWidth;
  square_rows.size = transposes ? rows.size - rows.size % kSide : 0;
  square_columns.size -= columns.size % kSide;
  for_each_square(from, to, square_rows, square_columns, kSide, kWidth,
                  [=](const std::byte* in, std::byte* out) {
                    transpose<kWidth>(in, columns.from_step, out, rows.to_step);
                  });
  if (square_columns.size < columns.size) copy_singly(0, square_columns.size, square_rows.size);
  if (square_rows.size < rows.size) copy_singly(square_rows.size, 0, rows.size);
}

// The last two dimensions of `box` are copied together.
void copy_nested(const std::byte* from, std::byte* to, std::span<const Dimension> box,
                 std::size_t width) {
  if (box.size() > 2) {
    for (std::uint64_t i = 0; i < box[0].size; ++i) {
      copy_nested(from + i * box[0].from_step, to + i * box[0].to_step, box.subspan(1), width);
    }
    return;
  }
  switch (width) {
    case 1: copy_matrix<1>(from, to, box[0], box[1]); break;
    case 2: copy_matrix<2>(from, to, box[0], box[1]); break;
    case 4: copy_matrix<4>(from, to, box[0], box[1]); break;
    case 8: copy_matrix<8>(from, to, box[0], box[1]); break;
    default:
      for_each_square(from, to, box[0], box[1], 1, width,
                      [=](const std::byte* in, std::byte* out) { std::memcpy(out, in, width); });
  }
}

}  // namespace

void copy_box(const std::byte* from, std::byte* to, Box box, std::size_t width) {
  std::erase_if(box, [](const Dimension& dimension) { return dimension.size == 1; });
  std::ranges::sort(box, std::greater(), &Dimension::to_step);
  if (!box.empty() && box.back().from_step == width && box.back().to_step == width) {
    width *= box.back().size;
    box.pop_back();
  }
  while (box.size() < 2) box.insert(box.begin(), {1, 0, 0});
  // Tile over the dimension that is densest in the output and the one densest in the input.
  std::ranges::sort(box.begin(), box.end() - 1, std::greater(), &Dimension::from_step);
  copy_nested(from, to, box, width);
}

}  // namespace ckpt
