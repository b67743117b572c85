#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <zlib.h>

#include "core/fail.h"
#include "formats/gzip/gzip.h"

namespace ckpt::formats::gzip {
namespace {

using namespace std::string_view_literals;

// No name, time or operating system.
constexpr std::string_view kHeader = "\x1f\x8b\x08\0\0\0\0\0\0\xff"sv;
constexpr std::string_view kEmptyFinalBlock = "\x01\0\0\xff\xff"sv;

// What a gzip trailer says about some bytes.
struct Trailer {
  std::uint32_t crc = 0;
  std::uint32_t size = 0;  // Modulo 2^32.
};

std::uint8_t* octets(Bytes bytes) {
  return reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(bytes.data()));
}

// Appends blocks that end on a byte boundary and do not end the stream.
void deflate_blocks(Bytes raw, Buffer& out) {
  // On floats, level 1 is as small as any other, and as fast as level 0.
  thread_local const Buffer level_memory(ISAL_DEF_LVL1_LARGE);
  const MutableBytes room = out.extend(raw.size() + raw.size() / 8 + 4 * ISAL_DEF_MAX_HDR_SIZE);
  isal_zstream stream;
  isal_deflate_init(&stream);
  stream.level = 1;
  stream.level_buf = octets(level_memory.bytes());
  stream.level_buf_size = level_memory.size();
  stream.flush = SYNC_FLUSH;
  stream.next_out = octets(room);
  stream.avail_out = room.size();
  // Where a long input has no history, ISA-L enters the address of `stream` into its hash table,
  // and the result would vary from run to run. So a few bytes go first.
  const std::size_t start = std::min<std::size_t>(raw.size(), 16);
  for (const Bytes part : {raw.first(start), raw.subspan(start)}) {
    stream.next_in = octets(part);
    stream.avail_in = part.size();
    if (const int status = isal_deflate(&stream); status != COMP_OK || stream.avail_out == 0) {
      fail(ErrorKind::io, "ISA-L cannot deflate (status {})", status);
    }
  }
  out.resize(out.size() - stream.avail_out);
}

}  // namespace

void deflate(const io::Batches& batches, const Work& work,
             const std::function<void(io::Pieces, Buffer&)>& produce, OutputStream& output) {
  output.write(bytes_of(kHeader));
  Trailer whole;
  io::run_in_order(
      batches, work,
      [&](io::Pieces pieces, Buffer& out) {
        thread_local Buffer raw;
        raw.clear();
        produce(pieces, raw);
        const Trailer part{crc32_gzip_refl(0, octets(raw.bytes()), raw.size()),
                           static_cast<std::uint32_t>(raw.size())};
        store(out.extend(sizeof part).data(), part);
        if (raw.size() > 0) deflate_blocks(raw.bytes(), out);
      },
      [&](io::Pieces, Buffer& out) {
        const auto part = load<Trailer>(out.data());
        whole.crc = crc32_combine(whole.crc, part.crc, part.size);
        whole.size += part.size;
        output.write(out.bytes().subspan(sizeof part));
      });
  std::string ending(kEmptyFinalBlock);
  append_value(ending, whole);
  output.write(bytes_of(ending));
}

}  // namespace ckpt::formats::gzip
