// JSON holds a tensor's bytes as a list of decimal numbers, which is nearly all of such a file.
#pragma once

#include <string_view>

#include "core/bytes.h"

namespace ckpt::formats::burn {

// Appends each byte after a comma, except for one that starts the list.
void spell_byte_list(Bytes bytes, bool starts_list, Buffer& out);

struct ParsedBytes {
  std::size_t consumed = 0, produced = 0;
};

// Decodes repetitions of a comma, spaces or line breaks, and a number below 256 that has another
// comma after it. It stops at anything else, and may stop sooner.
ParsedBytes parse_byte_list(std::string_view text, MutableBytes out);

}  // namespace ckpt::formats::burn
