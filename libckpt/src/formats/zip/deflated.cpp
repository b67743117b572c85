#include "formats/zip/deflated.h"

#include <isa-l/igzip_lib.h>

#include "core/bytes.h"
#include "formats/zip/layout.h"

namespace ckpt::formats::zip {
namespace {

constexpr std::size_t kStep = 256 << 10;
constexpr std::uint64_t kLargestInMemory = 64 << 10;
constexpr std::uint64_t kMemoryBudget = 32 << 20;

// One entry's bytes, in order.
class Inflation {
 public:
  Inflation(const Archive& archive, const Entry& entry, std::size_t step = kStep)
      : archive_(archive),
        entry_(entry),
        step_(step),
        position_(archive.data_offset(entry)),
        end_(position_ + entry.stored_size),
        state_(std::make_unique_for_overwrite<inflate_state>()) {
    isal_inflate_init(state_.get());
  }

  // `out` is at most kStep bytes.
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
    state_->next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_->avail_out = out.size();
    while (state_->avail_out > 0 && state_->block_state != ISAL_BLOCK_FINISH) {
      if (state_->avail_in == 0) refill();
      const auto before = std::pair(state_->avail_in, state_->avail_out);
      if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) {
        throw archive_.damage(entry_, "is damaged: it does not inflate");
      }
      if (before == std::pair(state_->avail_in, state_->avail_out)) break;
    }
    return out.size() - state_->avail_out;
  }

  void refill() {
    archive_.file().read(position_,
                         input_.resize(std::min<std::uint64_t>(step_, end_ - position_)));
    position_ += input_.size();
    state_->next_in = reinterpret_cast<std::uint8_t*>(input_.data());
    state_->avail_in = input_.size();
  }

  const Archive& archive_;
  const Entry& entry_;
  std::size_t step_;
  std::uint64_t position_, end_;
  std::unique_ptr<inflate_state> state_;
  Buffer input_;
  std::uint32_t crc_ = 0;
};

}  // namespace

class Inflater::Inflated final : public Source {
 public:
  Inflated(Inflater& inflater, ArchivePtr archive, const Entry& entry)
      : inflater_(inflater), archive_(std::move(archive)), entry_(entry) {}

  std::uint64_t size() const override { return entry_.size; }
  std::uint64_t stored_size() const override { return entry_.stored_size; }

  void check() const override {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    if (inflated_) return;
    try {
      inflate();
      inflated_ = true;
    } catch (const Error&) {
      failure_ = std::current_exception();
      throw;
    }
  }

 private:
  void inflate() const {
    if (!inflater_.reserve_memory(size())) {
      spooled_at_ = inflater_.spool(*archive_, entry_);
      return;
    }
    Inflation inflation(*archive_, entry_);
    memory_.resize(size());
    inflation.read(mutable_bytes_of(memory_));
    inflation.finish();
  }

  void fill(std::uint64_t offset, MutableBytes out) const override {
    check();
    if (memory_.empty()) {
      inflater_.spool_->read_at(spooled_at_ + offset, out);
    } else {
      std::memcpy(out.data(), &memory_[offset], out.size());
    }
  }

  Inflater& inflater_;
  ArchivePtr archive_;
  const Entry& entry_;
  mutable std::mutex mutex_;
  mutable bool inflated_ = false;
  mutable std::exception_ptr failure_;
  mutable std::string memory_;
  mutable std::uint64_t spooled_at_ = 0;
};

SourcePtr Inflater::open(ArchivePtr archive, const Entry& entry) {
  return std::make_shared<Inflated>(*this, std::move(archive), entry);
}

bool Inflater::reserve_memory(std::uint64_t size) {
  return size <= kLargestInMemory && (memory_asked_for_ += size) <= kMemoryBudget;
}

std::uint64_t Inflater::spool(const Archive& archive, const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  if (!spool_) spool_ = io::File::scratch(spool_directory_);
  const std::uint64_t start = spool_->status().size;
  Inflation inflation(archive, entry);
  Buffer buffer;
  for (std::uint64_t left = entry.size; left > 0; left -= buffer.size()) {
    inflation.read(buffer.resize(std::min<std::uint64_t>(left, kStep)));
    spool_->write(buffer.bytes());
  }
  inflation.finish();
  return start;
}

std::string inflate_start(const Archive& archive, const Entry& entry, std::size_t count) {
  std::string start(count, '\0');
  Inflation(archive, entry, count).read(mutable_bytes_of(start));
  return start;
}

}  // namespace ckpt::formats::zip
