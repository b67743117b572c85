#include "ops/restore/transfer.h"

#include <ckpt/cast.h>

#include <algorithm>
#include <atomic>

#include "core/fail.h"
#include "io/pipeline.h"

namespace ckpt::restore {
namespace {

// Each copy to a device has a fixed cost, so those are larger than what fits the cache.
constexpr std::size_t kDevicePieceSize = 1 << 20;
constexpr std::uint64_t kCacheSize = 32 << 20;

struct Job {
  SourcePtr source;
  const Live* destination = nullptr;
  // Where to decode to; null if the bytes go by way of a buffer.
  std::byte* memory = nullptr;
  // False where the file says whether there is a NaN.
  bool search = true;
  std::atomic<bool> has_nan = false;
};

std::vector<Job> jobs_for(std::span<const Fill> fills) {
  std::vector<Job> jobs(fills.size());
  for (std::size_t i = 0; i < fills.size(); ++i) {
    const Tensor& stored = fills[i].stored.tensor();
    const DType dtype = fills[i].destination.tensor().dtype;
    Job& job = jobs[i];
    job.source = dtype == stored.dtype ? stored.source : cast(stored, dtype, fills[i].path).source;
    if (const auto summary = stored.source->summary(); summary && summary->dtype == stored.dtype) {
      job.search = false;
      job.has_nan = summary->finiteness == Finiteness::has_nan;
    }
  }
  return jobs;
}

// A decoder uses its output as working space, so views that overlap, such as a flat buffer and its
// slices, get only finished bytes.
void buffer_overlaps(std::vector<Job>& jobs) {
  std::vector<Job*> direct;
  for (Job& job : jobs) {
    if (job.memory) direct.push_back(&job);
  }
  std::ranges::sort(direct, {}, &Job::memory);
  Job* furthest = nullptr;
  const std::byte* end = nullptr;
  for (Job* job : direct) {
    const std::byte* start = job->memory;
    if (furthest && start < end) furthest->memory = job->memory = nullptr;
    if (!furthest || start + job->source->size() > end) {
      furthest = job;
      end = start + job->source->size();
    }
  }
}

void run_piece(Job& job, DType dtype, const io::Piece& piece, bool past_caches, Buffer& scratch) {
  if (job.memory && past_caches && !job.search) {
    job.source->read_past_caches(piece.offset, {job.memory + piece.offset, piece.size});
    return;
  }
  const MutableBytes bytes =
      job.memory ? MutableBytes(job.memory + piece.offset, piece.size) : scratch.resize(piece.size);
  job.source->read(piece.offset, bytes);
  if (!job.destination) return;
  if (job.search && finiteness(dtype, bytes) == Finiteness::has_nan) job.has_nan = true;
  if (!job.memory) job.destination->write(piece.offset, bytes);
}

void run(std::span<const Fill> fills, std::vector<Job>& jobs, const Work& work) {
  if (jobs.empty()) return;
  std::vector<std::uint64_t> sizes;
  std::size_t piece_size = io::kPieceSize;
  for (const Job& job : jobs) {
    sizes.push_back(job.source->size());
    if (job.destination && !job.destination->place().device.empty()) piece_size = kDevicePieceSize;
  }
  io::Batches batches(std::move(sizes), piece_size);
  const auto is_new = [](const Fill& fill) {
    return fill.fresh && fill.stored.tensor().source->rereadable();
  };
  if (std::ranges::any_of(fills, is_new)) batches.span_huge_pages();
  io::run_batches(batches, work, [&](io::Pieces pieces, Buffer& scratch) {
    for (const io::Piece& piece : pieces) {
      const Fill& fill = fills[piece.item];
      const DType dtype = fill.destination.tensor().dtype;
      // New memory is in the caches already, where the kernel cleared it.
      const bool past_caches = !fill.fresh && batches.total_bytes() > kCacheSize;
      naming_path(fill.path,
                  [&] { run_piece(jobs[piece.item], dtype, piece, past_caches, scratch); });
    }
  });
  for (const Fill& fill : fills)
    naming_path(fill.path, [&] { fill.stored.tensor().source->check(); });
}

}  // namespace

void rehearse(std::span<const Fill> fills, const Work& work) {
  std::vector<Job> jobs = jobs_for(fills);
  run(fills, jobs, work);
}

std::vector<std::string> transfer(std::span<const Fill> fills, const Work& work) {
  std::vector<Job> jobs = jobs_for(fills);
  for (std::size_t i = 0; i < fills.size(); ++i) {
    jobs[i].destination = live_of(fills[i].destination);
    jobs[i].memory = jobs[i].destination->memory();
  }
  buffer_overlaps(jobs);
  run(fills, jobs, work);
  std::vector<std::string> with_nan;
  for (std::size_t i = 0; i < fills.size(); ++i) {
    if (jobs[i].has_nan) with_nan.push_back(fills[i].path);
  }
  return with_nan;
}

}  // namespace ckpt::restore
