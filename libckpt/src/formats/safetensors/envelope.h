// What a tree has beyond its named tensors, as one piece of text for the file's metadata.
#pragma once

#include <ckpt/tree.h>

#include <string>
#include <vector>

namespace ckpt::formats::safetensors {

inline constexpr std::string_view kEnvelopeKey = "libckpt.tree";

// A tensor's number is its place among the sorted names, since other programs reorder a header.
struct Envelope {
  struct Copy {
    std::uint64_t number, original;
  };

  std::string tree{};  // A node table.
  Map metadata{};
  std::uint64_t fingerprint = 0;  // Of the names, dtypes and shapes.
  std::vector<Copy> copies{};     // Tied tensors, which the file repeats.
};

std::string to_text(const Envelope& envelope);
// Throws `corrupt`.
Envelope envelope_from(std::string_view text);

// The entries of a map of tensors, in the order of their numbers.
std::vector<const Map::Entry*> numbered(const Map& tensors);
std::uint64_t fingerprint(std::span<const Map::Entry* const> tensors);

}  // namespace ckpt::formats::safetensors
