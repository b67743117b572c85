#include "formats/storage/elementwise.h"

#include <algorithm>

#include "core/bytes.h"

namespace ckpt::formats::storage {
namespace {

// Changes, in place, whole elements of `width` bytes.
using Change = void (*)(MutableBytes elements, std::size_t width);

class Changed final : public Source {
 public:
  Changed(SourcePtr elements, std::size_t width, Change change)
      : elements_(std::move(elements)), width_(width), change_(change) {}

  std::uint64_t size() const override { return elements_->size(); }
  std::uint64_t stored_size() const override { return elements_->stored_size(); }
  void check() const override { elements_->check(); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    const std::size_t lead = offset % width_;
    if (lead == 0 && out.size() % width_ == 0) {
      elements_->read(offset, out);
      change_(out, width_);
      return;
    }
    const Buffer whole(ceil_div(lead + out.size(), width_) * width_);
    fill(offset - lead, whole.bytes());
    std::memcpy(out.data(), whole.data() + lead, out.size());
  }

  SourcePtr elements_;
  std::size_t width_;
  Change change_;
};

template <class T, class Swap>
void swap_each(MutableBytes elements, Swap swap) {
  for (std::size_t at = 0; at < elements.size(); at += sizeof(T)) {
    store<T>(&elements[at], swap(load<T>(&elements[at])));
  }
}

void swap_bytes(MutableBytes elements, std::size_t width) {
  switch (width) {
    case 2: swap_each<std::uint16_t>(elements, [](auto x) { return __builtin_bswap16(x); }); break;
    case 4: swap_each<std::uint32_t>(elements, [](auto x) { return __builtin_bswap32(x); }); break;
    default: swap_each<std::uint64_t>(elements, [](auto x) { return __builtin_bswap64(x); });
  }
}

void flip_top_bits(MutableBytes elements, std::size_t width) {
  for (std::size_t at = width - 1; at < elements.size(); at += width) {
    elements[at] ^= std::byte{0x80};
  }
}

void negate_integers(MutableBytes elements, std::size_t width) {
  for (std::size_t at = 0; at < elements.size(); at += width) {
    std::uint64_t value = 0;
    std::memcpy(&value, &elements[at], width);
    value = -value;
    std::memcpy(&elements[at], &value, width);
  }
}

std::size_t width_of(DType dtype) { return ceil_div(info(dtype).bits, 8); }

}  // namespace

SourcePtr from_big_endian(SourcePtr elements, DType dtype) {
  const std::size_t width = width_of(component(dtype));
  if (width == 1) return elements;
  return std::make_shared<Changed>(std::move(elements), width, swap_bytes);
}

SourcePtr negated(SourcePtr elements, DType dtype) {
  const DType part = component(dtype);
  const bool has_sign_bit = info(part).type_class == DTypeClass::real;
  return std::make_shared<Changed>(std::move(elements), width_of(part),
                                   has_sign_bit ? flip_top_bits : negate_integers);
}

SourcePtr conjugated(SourcePtr elements, DType dtype) {
  if (component(dtype) == dtype) return elements;
  // The imaginary part comes second, so its sign is the element's top bit.
  return std::make_shared<Changed>(std::move(elements), width_of(dtype), flip_top_bits);
}

}  // namespace ckpt::formats::storage
