// The ways in which pickles spell bytes and numbers as text.
#pragma once

#include <ckpt/tree.h>

#include <optional>

namespace ckpt::formats::pickle {

// UTF-8, in which Python also allows lone surrogates.
bool is_python_text(std::string_view text);

// Protocol 2 has no bytes, and writes a character for each.
std::string latin1_to_utf8(std::string_view bytes);
// Nothing if a character is above U+00FF.
std::optional<std::string> utf8_to_latin1(std::string_view text);

// Protocol 1's integers of any size, and its booleans "00" and "01".
Node parse_decimal(std::string_view digits);

}  // namespace ckpt::formats::pickle
