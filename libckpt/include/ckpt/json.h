#pragma once

#include <ckpt/tree.h>

#include <string>
#include <string_view>

namespace CKPT_PUBLIC ckpt {

// Also takes a byte-order mark, and the bare NaN and Infinity that Python writes. Throws `corrupt`.
Node parse_json(std::string_view text);

// Always valid JSON, on one line: NaN and infinity become null, bytes that are not UTF-8 become
// U+FFFD, and keys and values that JSON has no type for become their repr().
std::string to_json(const Node& node);

}  // namespace CKPT_PUBLIC ckpt
