#include "codec/zstd.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::codec {
namespace {

constexpr int kLevel = 1;
// An RLE block of four bytes stands for at most 128 KiB.
constexpr std::uint64_t kLargestExpansion = 32768;

template <class Context>
Context* allocated(Context* context) {
  if (!context) throw std::bad_alloc();
  return context;
}

}  // namespace

std::optional<std::size_t> zstd_compress(Bytes bytes, MutableBytes out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(
      allocated(ZSTD_createCCtx()), ZSTD_freeCCtx);
  const std::size_t size =
      ZSTD_compressCCtx(context.get(), out.data(), out.size(), bytes.data(), bytes.size(), kLevel);
  if (ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_isError(size) != 0) return std::nullopt;
  return size;
}

void zstd_decompress(Bytes frame, MutableBytes out) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(
      allocated(ZSTD_createDCtx()), ZSTD_freeDCtx);
  if (ZSTD_decompressDCtx(context.get(), out.data(), out.size(), frame.data(), frame.size()) !=
      out.size()) {
    fail(ErrorKind::corrupt, "its data is damaged: it does not decompress");
  }
}

std::string zstd_decompress(Bytes frame, std::uint64_t largest) {
  const std::uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > frame.size() * kLargestExpansion) {
    fail(ErrorKind::corrupt, "its data is damaged: it does not decompress");
  }
  if (size > largest) {
    fail(ErrorKind::limit, "its structure expands to {} bytes; the limit is {}", size, largest);
  }
  std::string bytes(size, '\0');
  zstd_decompress(frame, mutable_bytes_of(bytes));
  return bytes;
}

}  // namespace ckpt::codec
