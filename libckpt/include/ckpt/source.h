#pragma once

#include <ckpt/dtype.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace CKPT_PUBLIC ckpt {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// An XXH3-128 hash, most significant byte first.
using Hash = std::array<std::byte, 16>;

// The worst value among some floats. The order is meaningful.
enum class Finiteness : std::uint8_t { finite, has_infinity, has_nan };

Finiteness finiteness(DType dtype, Bytes elements);

// What a format recorded about some bytes, so that nobody has to read them to find out.
struct Summary {
  Hash digest{};
  DType dtype = DType::uint8;  // How the bytes were read to judge `finiteness`.
  Finiteness finiteness = Finiteness::finite;
};

// Bytes that are read when asked for: a tensor's, or a whole file's. They never change, and every
// method may be called from several threads at once.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual std::uint64_t size() const = 0;

  // Fills `out` from `offset`, or throws. Where one checksum covers a whole tensor (a zip's CRC),
  // damage surfaces once every byte has been read; after reading only a part, call check().
  void read(std::uint64_t offset, MutableBytes out) const;
  // Like read(), but returns the bytes in place, leaving `scratch` alone, if they are in memory.
  Bytes view(std::uint64_t offset, MutableBytes scratch) const;
  std::string read_all() const;

  // Like read(), into memory that is far larger than the CPU's caches and so may bypass them.
  virtual void read_past_caches(std::uint64_t offset, MutableBytes out) const { read(offset, out); }
  // Throws unless what has been read so far was right, reading the rest if it must.
  virtual void check() const {}
  // All the bytes if they lie in memory, or null.
  virtual const std::byte* data() const { return nullptr; }
  // False if each byte can be read only once, as from a pipe.
  virtual bool rereadable() const { return true; }
  virtual std::optional<Summary> summary() const { return std::nullopt; }
  // The room taken in the file: less than size() if compressed, more for a view of a larger
  // storage.
  virtual std::uint64_t stored_size() const { return size(); }

 private:
  // The range is not empty and lies within size().
  virtual void fill(std::uint64_t offset, MutableBytes out) const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;

// `bytes` must stay valid and unchanged while the source is read; `owner` is kept alive for that.
SourcePtr borrow(Bytes bytes, std::shared_ptr<const void> owner = {});
SourcePtr own(std::string bytes);
SourcePtr slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size);

// One dimension of a view. The stride counts elements.
struct Axis {
  std::uint64_t size = 0;
  std::uint64_t stride = 0;
};

// The elements of a view of `storage`, in row-major order. `offset` counts elements. Throws
// `corrupt` if the view reaches outside the storage.
SourcePtr strided(SourcePtr storage, std::size_t element_size, std::uint64_t offset,
                  std::span<const Axis> axes);

// How a long job runs.
struct Work {
  // 0 means every core that this process may use.
  unsigned threads = 0;
  // Called now and then, on the calling thread, with the bytes done in this pass. Throw to cancel.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress{};
};

// A whole source and the memory that receives it.
struct Transfer {
  SourcePtr source;
  MutableBytes destination;
  std::string path{};  // For error messages.
};

// Reads every source straight into its destination, on all cores.
void read_into(std::span<const Transfer> transfers, const Work& work = {});

}  // namespace CKPT_PUBLIC ckpt
