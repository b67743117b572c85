#include "formats/storage/view.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/fail.h"
#include "core/limits.h"
#include "formats/storage/elementwise.h"

namespace ckpt::formats::storage {
namespace {

// Stride 0 lets a few stored bytes stand for any number.
constexpr std::uint64_t kMostBroadcastBytes = std::uint64_t{64} << 30;

// Some of a storage's elements, or all of them in another order.
class Part final : public Source {
 public:
  Part(SourcePtr elements, SourcePtr storage, std::shared_ptr<const double> claimed)
      : elements_(std::move(elements)),
        storage_(std::move(storage)),
        claimed_(std::move(claimed)) {}

  std::uint64_t size() const override { return elements_->size(); }
  void check() const override { storage_->check(); }
  std::uint64_t stored_size() const override {
    const double share = claimed_ && *claimed_ > 0 ? static_cast<double>(size()) / *claimed_ : 1;
    return std::llround(share * static_cast<double>(storage_->stored_size()));
  }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    elements_->read(offset, out);
    bytes_read_ += out.size();
    if (bytes_read_ >= size()) check();
  }

  SourcePtr elements_, storage_;
  std::shared_ptr<const double> claimed_;
  mutable std::atomic<std::uint64_t> bytes_read_ = 0;
};

SourcePtr make_view(const SourcePtr& storage, const Layout& layout,
                    std::shared_ptr<const double> claimed) {
  if (layout.strides.size() != layout.shape.size()) {
    fail(ErrorKind::corrupt, "a tensor has {} dimensions but {} strides", layout.shape.size(),
         layout.strides.size());
  }
  std::vector<Axis> axes;
  axes.reserve(layout.shape.size());
  for (std::size_t i = 0; i < layout.shape.size(); ++i) {
    axes.push_back({layout.shape[i], layout.strides[i]});
  }
  SourcePtr elements = strided(storage, info(layout.dtype).bits / 8, layout.offset, axes);
  if (elements != storage) elements = std::make_shared<Part>(elements, storage, std::move(claimed));
  if (layout.big_endian) elements = from_big_endian(std::move(elements), layout.dtype);
  if (layout.conjugate) elements = conjugated(std::move(elements), layout.dtype);
  if (layout.negative) elements = negated(std::move(elements), layout.dtype);
  return elements;
}

}  // namespace

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * std::max<std::uint64_t>(shape[i], 1);
  }
  return strides;
}

Shape column_major_strides(const Shape& shape) {
  const Shape reversed = row_major_strides({shape.rbegin(), shape.rend()});
  return {reversed.rbegin(), reversed.rend()};
}

SourcePtr view(const SourcePtr& storage, const Layout& layout) {
  return make_view(storage, layout, nullptr);
}

SourcePtr Views::view(const SourcePtr& storage, const Layout& layout) {
  std::shared_ptr<double>& claimed = claims_[storage];
  if (!claimed) claimed = std::make_shared<double>(0);
  SourcePtr elements = make_view(storage, layout, claimed);
  if (elements != storage) {
    const auto [known, is_new] = views_.try_emplace({storage.get(), layout}, elements);
    if (!is_new) return known->second;
  }
  broadcast_bytes_ += elements->size() - std::min(elements->size(), storage->size());
  if (broadcast_bytes_ > kMostBroadcastBytes) {
    fail(ErrorKind::limit, "its broadcast tensors expand by more than {} bytes",
         kMostBroadcastBytes);
  }
  *claimed += static_cast<double>(elements->size());
  return elements;
}

Shape shape_of(const Node& sizes) {
  const Node& sequence = sizes.is(Kind::object) ? sizes.object().arguments[0] : sizes;
  if (sequence.items().size() > limits::kRank) {
    fail(ErrorKind::limit, "a tensor has more than {} dimensions", limits::kRank);
  }
  Shape shape;
  shape.reserve(sequence.items().size());
  for (const Node& size : sequence.items()) shape.push_back(size.as_unsigned());
  return shape;
}

Node node_of(const Shape& shape) { return Node::tuple({shape.begin(), shape.end()}); }

}  // namespace ckpt::formats::storage
