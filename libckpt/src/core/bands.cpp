#include "core/bands.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

#include "core/bytes.h"

namespace ckpt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kBands = 4;
constexpr std::size_t kShareBytes = 512 << 10;

struct ShareState {
  std::mutex filling;
  std::atomic<bool> filled = false;
};

struct Band {
  // Guarded by the pool.
  BandName name;
  std::size_t readers = 0, delivered = 0;
  Clock::time_point wanted_until;

  std::array<ShareState, kBandBytes / kShareBytes> shares;
  std::atomic<Clock::rep> cost = 0;
  Buffer bytes;
};

class Pool {
 public:
  // A thread that is filling a band, for a view of a view, could be waiting for itself.
  Band& take(BandName name, std::size_t size, bool may_wait) {
    std::unique_lock lock(mutex_);
    while (true) {
      auto band = std::ranges::find(bands_, name, &Band::name);
      if (band == bands_.end()) {
        band = std::ranges::min_element(bands_, {}, free_at);
        const Clock::time_point free = free_at(*band);
        if (may_wait && free > Clock::now()) {
          band->readers > 0 ? released_.wait(lock) : void(released_.wait_until(lock, free));
          continue;
        }
        if (band->readers > 0) band = bands_.emplace(bands_.end());
        band->name = {};  // Until it has its memory.
        band->delivered = 0;
        band->cost = 0;
        for (ShareState& share : band->shares) share.filled = false;
        band->bytes.clear();
        band->bytes.resize(size);
        band->name = name;
        released_.notify_all();
      }
      ++band->readers;
      return *band;
    }
  }

  // Until all of it has been read, a band is held for some times as long as it took to fill.
  // Otherwise the threads in front would take it from those behind, again and again.
  void release(Band& band, std::size_t delivered) {
    const std::scoped_lock lock(mutex_);
    band.delivered += delivered;
    if (--band.readers > 0) return;
    band.wanted_until = Clock::now();
    if (band.delivered < band.bytes.size()) band.wanted_until += Clock::duration(2 * band.cost);
    released_.notify_all();
  }

 private:
  static Clock::time_point free_at(const Band& band) {
    return band.readers > 0 ? Clock::time_point::max() : band.wanted_until;
  }

  std::mutex mutex_;
  std::condition_variable released_;
  std::list<Band> bands_{kBands};
};

// Takes first the shares that no other thread is at, and then waits for the rest.
void fill(Band& band, const std::function<void(MutableBytes, Share)>& gather) {
  const std::size_t count = ceil_div(band.bytes.size(), kShareBytes);
  for (const bool wait : {false, true}) {
    for (std::size_t number = 0; number < count; ++number) {
      ShareState& share = band.shares[number];
      if (share.filled) continue;
      std::unique_lock lock(share.filling, std::try_to_lock);
      if (!lock && wait) lock.lock();
      if (!lock || share.filled) continue;
      const Clock::time_point start = Clock::now();
      gather(band.bytes.bytes(), {number, count});
      band.cost += (Clock::now() - start).count();
      share.filled = true;
    }
  }
}

}  // namespace

void read_from_band(BandName name, std::size_t size,
                    const std::function<void(MutableBytes, Share)>& gather, std::size_t offset,
                    MutableBytes out) {
  static Pool pool;
  thread_local int held = 0;
  const auto release = [&](Band* band) {
    --held;
    pool.release(*band, out.size());
  };
  const std::unique_ptr<Band, decltype(release)> band(&pool.take(name, size, held == 0), release);
  ++held;
  fill(*band, gather);
  std::memcpy(out.data(), band->bytes.data() + offset, out.size());
}

}  // namespace ckpt
