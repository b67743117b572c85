#pragma once

#include <ckpt/walk.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ckpt::formats::burn {

// What becomes of indices that are skipped, as by the layers of a sequence that have no weights.
enum class Gaps : std::uint8_t { null, closed };

// The tree that dotted names describe, with lists for runs of indices. No value is a map. Returns
// nothing if a name repeats, or continues another.
std::optional<Node> nest(std::span<const Child> named, Gaps gaps);

std::string join_name(std::string_view parent, std::string_view name);

// The number that `text` spells in decimal, without leading zeros.
std::optional<std::uint64_t> decimal(std::string_view text);

}  // namespace ckpt::formats::burn
