#include "formats/zip/deflated.h"

#include <algorithm>

#include "core/bytes.h"
#include "formats/gzip/gzip.h"
#include "formats/zip/layout.h"
#include "io/input.h"

namespace ckpt::formats::zip {
namespace {

constexpr std::size_t kStep = 256 << 10;
constexpr std::uint64_t kLargestInMemory = 64 << 10;
constexpr std::uint64_t kMemoryBudget = 32 << 20;
constexpr std::size_t kLookAhead = 64;  // Entries.

// One entry's bytes, in order.
class Inflation {
 public:
  Inflation(const Archive& archive, const Entry& entry)
      : archive_(archive),
        entry_(entry),
        stream_(gzip::inflate_raw(
            slice(archive.file(), archive.data_offset(entry), entry.stored_size))) {}

  void read(MutableBytes out) {
    if (inflate(out) != out.size()) throw archive_.damage(entry_, "is damaged: it ends early");
    crc_ = crc_of(out, crc_);
  }

  // Call it after reading every byte.
  void finish() {
    std::byte extra{};
    if (inflate({&extra, 1}) != 0 || (entry_.crc != 0 && entry_.crc != crc_)) {
      throw archive_.damage(entry_, "is damaged: its CRC is wrong");
    }
  }

 private:
  std::size_t inflate(MutableBytes out) {
    try {
      return io::read_fully(*stream_, out);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::corrupt) throw;
      throw archive_.damage(entry_, "is " + error.cause());
    }
  }

  const Archive& archive_;
  const Entry& entry_;
  std::unique_ptr<InputStream> stream_;
  std::uint32_t crc_ = 0;
};

}  // namespace

class Inflater::Inflated final : public Source {
 public:
  Inflated(Inflater& inflater, ArchivePtr archive, std::size_t number)
      : inflater_(inflater), archive_(std::move(archive)), number_(number) {}

  std::uint64_t size() const override { return archive_->entries()[number_].size; }
  std::uint64_t stored_size() const override { return archive_->entries()[number_].stored_size; }
  void check() const override { inflater_.result_for(*archive_, number_); }

 private:
  void fill(std::uint64_t offset, MutableBytes out) const override {
    const Result& result = inflater_.result_for(*archive_, number_);
    if (result.spool) {
      result.spool->read_at(result.spooled_at + offset, out);
    } else {
      std::memcpy(out.data(), &result.memory[offset], out.size());
    }
  }

  Inflater& inflater_;
  ArchivePtr archive_;
  std::size_t number_;
};

SourcePtr Inflater::open(ArchivePtr archive, const Entry& entry) {
  const std::size_t number = &entry - archive->entries().data();
  const std::scoped_lock lock(mutex_);
  if (results_.empty()) results_ = std::vector<Result>(archive->entries().size());
  results_[number].is_opened = true;
  return std::make_shared<Inflated>(*this, std::move(archive), number);
}

// Threads read a tensor together, so all but one would wait. They take the next entries instead.
const Inflater::Result& Inflater::result_for(const Archive& archive, std::size_t number) {
  Result& result = results_[number];
  const std::size_t end = std::min(results_.size(), number + kLookAhead);
  for (std::size_t next = number + 1; !try_to_inflate(archive, number); ++next) {
    if (next >= end) {
      const std::scoped_lock wait(result.mutex);
    } else if (results_[next].is_opened) {
      try_to_inflate(archive, next);
    }
  }
  if (result.failure) std::rethrow_exception(result.failure);
  return result;
}

bool Inflater::try_to_inflate(const Archive& archive, std::size_t number) {
  Result& result = results_[number];
  if (result.is_done) return true;
  const std::unique_lock lock(result.mutex, std::try_to_lock);
  if (!lock || result.is_done) return result.is_done;
  try {
    inflate(archive, archive.entries()[number], result);
  } catch (const Error&) {
    result.failure = std::current_exception();
  }
  result.is_done = true;
  return true;
}

void Inflater::inflate(const Archive& archive, const Entry& entry, Result& result) {
  Inflation inflation(archive, entry);
  if (entry.size <= kLargestInMemory && memory_asked_for_.fetch_add(entry.size) < kMemoryBudget) {
    result.memory.resize(entry.size);
    inflation.read(mutable_bytes_of(result.memory));
  } else {
    Spool& spool = locked_spool();
    const std::scoped_lock lock(std::adopt_lock, spool.mutex);
    result.spool = &spool.file;
    result.spooled_at = spool.file.status().size;
    Buffer buffer;
    for (std::uint64_t left = entry.size; left > 0; left -= buffer.size()) {
      inflation.read(buffer.resize(std::min<std::uint64_t>(left, kStep)));
      spool.file.write(buffer.bytes());
    }
  }
  inflation.finish();
}

Inflater::Spool& Inflater::locked_spool() {
  const std::scoped_lock lock(mutex_);
  for (Spool& spool : spools_) {
    if (spool.mutex.try_lock()) return spool;
  }
  Spool& spool = spools_.emplace_back(spool_directory_);
  spool.mutex.lock();
  return spool;
}

std::string inflate_start(const Archive& archive, const Entry& entry, std::size_t count) {
  std::string start(count, '\0');
  Inflation(archive, entry).read(mutable_bytes_of(start));
  return start;
}

}  // namespace ckpt::formats::zip
