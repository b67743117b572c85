#include "io/pipeline.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.h"

namespace ckpt {
namespace io {
namespace {

constexpr std::size_t kPiecesPerBatch = 4;
// Bounds the number of tiny items in a batch.
constexpr std::uint64_t kItemCost = 512;
// More would pass the memory target, and this many outrun any disk.
constexpr unsigned kMostDefaultThreads = 32;
// Beyond one for each thread.
constexpr std::size_t kMostSpareSlots = 8;

std::size_t crew_size(const Batches& batches, const Work& work) {
  // Starting and joining a thread takes as long as a batch or two.
  constexpr std::size_t kLeastBatchesEach = 2;
  const std::size_t useful = batches.count() / kLeastBatchesEach;
  return useful > 1 ? std::min<std::size_t>(thread_count(work), useful) : 1;
}

// The threads of one job, and the first error among them.
class Crew {
 public:
  Crew(const Batches& batches, const Work& work)
      : batches_(batches), work_(work), size_(crew_size(batches, work)) {}

  std::size_t size() const { return size_; }
  bool failed() const { return failed_; }

  std::optional<std::size_t> next_batch() {
    const std::size_t batch = next_++;
    if (batch >= batches_.count() || failed_) return std::nullopt;
    return batch;
  }

  void report(Pieces pieces) {
    std::uint64_t bytes = 0;
    for (const Piece& piece : pieces) bytes += piece.size;
    const std::uint64_t done = done_ += bytes;
    if (work_.progress && std::this_thread::get_id() == caller_) {
      work_.progress(done, batches_.total_bytes());
    }
  }

  void run(const std::function<void()>& task, const std::function<void()>& on_failure) {
    const auto guarded = [&] {
      try {
        task();
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
        on_failure();
      }
    };
    {
      std::vector<std::jthread> helpers;
      helpers.reserve(size_);
      try {
        while (helpers.size() + 1 < size_) helpers.emplace_back(guarded);
      } catch (const std::system_error&) {
        // At the limit on threads, those that did start do the work.
        size_ = helpers.size() + 1;
      }
      guarded();
    }
    if (failure_) std::rethrow_exception(failure_);
    if (work_.progress) work_.progress(batches_.total_bytes(), batches_.total_bytes());
  }

 private:
  const Batches& batches_;
  const Work& work_;
  std::size_t size_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace

Batches::Batches(std::vector<std::uint64_t> sizes, std::size_t piece_size)
    : sizes_(std::move(sizes)), piece_size_(piece_size), batch_size_(kPiecesPerBatch * piece_size) {
  starts_.reserve(sizes_.size() + 1);
  starts_.push_back(0);
  for (const std::uint64_t size : sizes_) {
    if ((size | starts_.back()) >> 62 != 0) {
      fail(ErrorKind::limit, "the tensors add up to more than 2^62 bytes");
    }
    total_bytes_ += size;
    starts_.push_back(starts_.back() + size + kItemCost);
  }
}

std::size_t Batches::count() const { return ceil_div(starts_.back(), batch_size_); }

void Batches::span_huge_pages() {
  constexpr std::size_t kSpan = 4 << 20;
  if (total_bytes_ >= kMostDefaultThreads * kSpan) batch_size_ = std::max(batch_size_, kSpan);
}

void Batches::list_pieces(std::size_t batch, std::vector<Piece>& out) const {
  out.clear();
  const std::uint64_t begin = batch * batch_size_;
  const std::uint64_t end = begin + batch_size_;
  std::size_t item = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1;
  for (; item < sizes_.size() && starts_[item] < end; ++item) {
    const std::uint64_t start = starts_[item];
    std::uint64_t offset = start < begin ? ceil_div(begin - start, piece_size_) * piece_size_ : 0;
    for (; (offset == 0 || offset < sizes_[item]) && start + offset < end; offset += piece_size_) {
      out.push_back({item, offset, std::min<std::uint64_t>(piece_size_, sizes_[item] - offset)});
    }
  }
}

std::vector<std::uint64_t> sizes_of(std::span<const SourcePtr> sources) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(sources.size());
  for (const SourcePtr& source : sources) sizes.push_back(source->size());
  return sizes;
}

unsigned thread_count(const Work& work) {
  if (work.threads != 0) return work.threads;
  cpu_set_t allowed;
  // It fails only on machines with more CPUs than a cpu_set_t has room for.
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return kMostDefaultThreads;
  return std::min<unsigned>(CPU_COUNT(&allowed), kMostDefaultThreads);
}

void run_batches(const Batches& batches, const Work& work,
                 const std::function<void(Pieces, Buffer&)>& process) {
  Crew crew(batches, work);
  const auto task = [&] {
    std::vector<Piece> pieces;
    Buffer scratch;
    while (const auto batch = crew.next_batch()) {
      batches.list_pieces(*batch, pieces);
      if (!pieces.empty()) process(pieces, scratch);
      crew.report(pieces);
    }
  };
  crew.run(task, [] {});
}

void run_in_order(const Batches& batches, const Work& work,
                  const std::function<void(Pieces, Buffer&)>& produce,
                  const std::function<void(Pieces, Buffer&)>& consume) {
  struct Slot {
    std::vector<Piece> pieces{};
    Buffer out;
  };
  Crew crew(batches, work);
  // Finished batches wait here for their turn, so that no thread has to.
  std::vector<std::optional<Slot>> waiting(crew.size() + std::min(crew.size(), kMostSpareSlots));
  std::vector<Slot> spare;
  std::size_t consumed = 0;
  std::mutex mutex;
  std::condition_variable advanced;

  const auto task = [&] {
    // A small job would spend longer on faulting in new memory than on its work.
    thread_local Buffer kept;
    Slot slot{.out = std::exchange(kept, {})};
    while (const auto batch = crew.next_batch()) {
      batches.list_pieces(*batch, slot.pieces);
      slot.out.clear();
      if (!slot.pieces.empty()) produce(slot.pieces, slot.out);
      crew.report(slot.pieces);

      std::unique_lock lock(mutex);
      advanced.wait(lock, [&] { return crew.failed() || *batch < consumed + waiting.size(); });
      if (*batch != consumed) {
        if (crew.failed()) return;
        waiting[*batch % waiting.size()] = std::exchange(slot, {});
        if (spare.empty()) continue;
        slot = std::move(spare.back());
        spare.pop_back();
        continue;
      }
      while (!crew.failed()) {
        lock.unlock();
        if (!slot.pieces.empty()) consume(slot.pieces, slot.out);
        lock.lock();
        std::optional<Slot>& next = waiting[++consumed % waiting.size()];
        advanced.notify_all();
        if (!next) break;
        spare.push_back(std::exchange(slot, std::move(*next)));
        next.reset();
      }
    }
    kept = std::move(slot.out);
  };
  crew.run(task, [&] {
    const std::scoped_lock lock(mutex);
    advanced.notify_all();
  });
}

}  // namespace io

void read_into(std::span<const Transfer> transfers, const Work& work) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(transfers.size());
  for (const auto& [source, destination, path] : transfers) {
    if (source->size() != destination.size()) {
      throw Error(ErrorKind::mismatch, fmt::format("has {} bytes, but its destination has {}",
                                                   source->size(), destination.size()))
          .at_path(path);
    }
    sizes.push_back(source->size());
  }
  io::Batches batches(std::move(sizes));
  // What comes from a pipe would have to wait for the threads that are behind.
  if (std::ranges::all_of(transfers, &Source::rereadable, &Transfer::source))
    batches.span_huge_pages();
  io::run_batches(batches, work, [&](io::Pieces pieces, Buffer&) {
    for (const io::Piece& piece : pieces) {
      const Transfer& transfer = transfers[piece.item];
      naming_path(transfer.path, [&] {
        transfer.source->read(piece.offset, transfer.destination.subspan(piece.offset, piece.size));
      });
    }
  });
}

}  // namespace ckpt
