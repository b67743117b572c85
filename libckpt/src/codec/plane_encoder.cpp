#include <algorithm>
#include <span>

#include "codec/plan.h"
#include "codec/plane.h"
#include "codec/scratch.h"
#include "codec/zstd.h"

namespace ckpt::codec {
namespace {

constexpr std::size_t kZstdTrialSize = 2048;
// Planning starts again for the codes of a skewed tier, up to this many times within each other.
constexpr unsigned kMostReplans = 1;
static_assert((kMostReplans + 1) * (Plan::kMostTiers + 2) <= kDeepestPlane);

Byte* put(Byte* out, Method method) {
  *out = static_cast<Byte>(method);
  return out + 1;
}

Byte* put_raw(const Byte* plane, std::size_t count, Byte* out) {
  return std::copy_n(plane, count, put(out, Method::raw));
}

Byte* put_constant(Byte value, Byte* out) {
  out = put(out, Method::constant);
  *out = value;
  return out + 1;
}

bool is_constant(const Byte* plane, std::size_t count) {
  return count > 0 && std::memcmp(plane, plane + 1, count - 1) == 0;
}

// Returns null unless the result is shorter than `limit` bytes.
Byte* put_zstd(const Byte* plane, std::size_t count, std::size_t limit, Byte* out) {
  constexpr std::size_t kHeader = 5;
  if (limit <= kHeader) return nullptr;
  const std::optional<std::size_t> size =
      zstd_compress(std::as_bytes(std::span(plane, count)),
                    std::as_writable_bytes(std::span(out + kHeader, limit - kHeader)));
  if (!size) return nullptr;
  store<std::uint32_t>(put(out, Method::zstd), *size);
  return out + kHeader + *size;
}

class PlaneEncoder {
 public:
  explicit PlaneEncoder(unsigned replans_left) : replans_left_(replans_left) {}

  Byte* plane(const Byte* values, std::size_t count, bool try_zstd, Byte* out) const {
    if (is_constant(values, count)) return put_constant(values[0], out);
    const Plan plan = plan_plane(values, count);
    // zstd decodes several times slower, so it has to be clearly smaller.
    const std::size_t to_beat = plan.expected_size * 7 / 8;
    if (plan.has_runs || (try_zstd && wins_trial(values, count, to_beat, out))) {
      if (Byte* end = put_zstd(values, count, to_beat, out)) return end;
    }
    if (plan.shift == 0 && plan.tier_count == 0) return nullptr;
    const std::span<const Tier> chain(plan.tiers.data(), plan.tier_count);
    const Byte* const limit = out + count;
    Byte* end = plan.shift == 0 ? tiers(values, count, chain, limit, out)
                                : shifted(values, count, plan, chain, limit, out);
    return end && end <= limit ? end : nullptr;
  }

  Byte* fields(const Byte* values, std::size_t count, unsigned bits, bool skewed, Byte* out) const {
    unsigned shift = 0;
    for (const unsigned part : {4U, 2U, 1U}) {
      if ((bits & part) == 0) continue;
      const std::size_t size = ceil_div(count * part, 8);
      if (skewed && replans_left_ > 0) {
        const Scratch packed(size);
        kernels_.pack(values, count, shift, part, packed.data());
        Byte* end = PlaneEncoder(replans_left_ - 1).plane(packed.data(), size, false, out);
        out = end ? end : put_raw(packed.data(), size, out);
      } else {
        out = put(out, Method::raw);
        kernels_.pack(values, count, shift, part, out);
        out += size;
      }
      shift += part;
    }
    return out;
  }

 private:
  static bool wins_trial(const Byte* values, std::size_t count, std::size_t to_beat, Byte* room) {
    if (count <= kZstdTrialSize) return true;
    return put_zstd(values + (count - kZstdTrialSize) / 2, kZstdTrialSize,
                    to_beat * kZstdTrialSize / count, room) != nullptr;
  }

  Byte* shifted(const Byte* values, std::size_t count, const Plan& plan,
                std::span<const Tier> chain, const Byte* limit, Byte* out) const {
    out = put(out, Method::shifted);
    *out++ = plan.shift;
    out = fields(values, count, plan.shift, plan.low_bits_constant, out);
    const Scratch high(count);
    kernels_.shift_right(values, count, plan.shift, high.data());
    return tiers(high.data(), count, chain, limit, out);
  }

  // Returns null once a misleading sample has taken it past `limit`.
  Byte* tiers(const Byte* values, std::size_t count, std::span<const Tier> chain, const Byte* limit,
              Byte* out) const {
    if (out > limit) return nullptr;
    if (is_constant(values, count)) return put_constant(values[0], out);
    if (chain.empty() || count < 16) return put_raw(values, count, out);
    const Tier& tier = chain.front();
    out = put(out, Method::tier);
    *out++ = tier.bits;
    out = std::copy_n(tier.symbols.begin(), (1U << tier.bits) - 1, out);

    const Scratch escapes(count);
    std::size_t escape_count = 0;
    {
      const Scratch codes(count);
      escape_count = kernels_.classify(values, count, tier.symbols.data(), tier.bits, codes.data(),
                                       escapes.data());
      store<std::uint32_t>(out, escape_count);
      out = fields(codes.data(), count, tier.bits, tier.skewed, out + 4);
    }
    return tiers(escapes.data(), escape_count, chain.subspan(1), limit, out);
  }

  const Kernels& kernels_ = kernels();
  unsigned replans_left_;
};

}  // namespace

Byte* encode_plane(const Byte* plane, std::size_t count, bool try_zstd, Byte* out) {
  return PlaneEncoder(kMostReplans).plane(plane, count, try_zstd, out);
}

Byte* encode_flags(const Byte* flags, std::size_t count, Byte* out) {
  // A chain that starts here has no tiers above it, so there is depth for one more plan.
  return PlaneEncoder(kMostReplans + 1).fields(flags, count, 1, true, out);
}

}  // namespace ckpt::codec
