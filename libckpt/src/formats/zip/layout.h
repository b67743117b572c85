// What reading and writing share of the zip format (PKWARE's APPNOTE.TXT, section 4).
#pragma once

#include <ckpt/source.h>
#include <isa-l/crc.h>

#include <string_view>

namespace ckpt::formats::zip {

inline constexpr std::string_view kLocalMagic = "PK\3\4";
inline constexpr std::string_view kDescriptorMagic = "PK\7\10";
inline constexpr std::string_view kCentralMagic = "PK\1\2";
inline constexpr std::string_view kEnd64Magic = "PK\6\6";
inline constexpr std::string_view kLocatorMagic = "PK\6\7";
inline constexpr std::string_view kEndMagic = "PK\5\6";

// Without the names, extra fields and comments that follow.
inline constexpr std::size_t kLocalSize = 30;
inline constexpr std::size_t kCentralSize = 46;
inline constexpr std::size_t kEnd64Size = 56;
inline constexpr std::size_t kLocatorSize = 20;
inline constexpr std::size_t kEndSize = 22;

inline constexpr std::uint16_t kStored = 0, kDeflated = 8;
inline constexpr std::uint16_t kZip64Field = 1;
// In a 32-bit field: the value is in the zip64 field.
inline constexpr std::uint32_t kOverflowed = 0xffffffff;

// An appendix is bytes of ours that lie just before the directory and are not listed in it, so
// that other readers do not see them. They are followed by a u64 size, a u32 CRC and this.
inline constexpr std::string_view kAppendixMagic = "libckpt appendix";
inline constexpr std::size_t kAppendixTrailerSize = 12 + kAppendixMagic.size();

inline std::uint32_t crc_of(Bytes bytes, std::uint32_t so_far = 0) {
  return crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(bytes.data()),
                         bytes.size());
}

}  // namespace ckpt::formats::zip
