#include "formats/safetensors/envelope.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "container/node_table.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::formats::safetensors {
namespace {

constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Both without '=' for padding.
std::string to_base64(std::string bytes) {
  const std::size_t length = ceil_div(bytes.size() * 4, 3);
  bytes.resize(ceil_div(bytes.size(), 3) * 3);
  std::string text(bytes.size() / 3 * 4, '\0');
  for (std::size_t in = 0, out = 0; in < bytes.size(); in += 3) {
    const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(bytes[in + i]); };
    const unsigned group = byte(0) << 16 | byte(1) << 8 | byte(2);
    for (const unsigned shift : {18, 12, 6, 0}) text[out++] = kBase64[group >> shift & 63];
  }
  text.resize(length);
  return text;
}

std::string from_base64(std::string text) {
  const std::size_t length = text.size() * 3 / 4;
  text.resize(ceil_div(text.size(), 4) * 4);
  std::array<unsigned char, 256> values{};
  for (std::size_t i = 0; i < kBase64.size(); ++i) values[kBase64[i]] = i;
  std::string bytes(text.size() / 4 * 3, '\0');
  for (std::size_t in = 0, out = 0; out < bytes.size(); in += 4) {
    const auto digit = [&](std::size_t i) { return values[text[in + i] & 0xff]; };
    const unsigned group = digit(0) << 18 | digit(1) << 12 | digit(2) << 6 | digit(3);
    for (const unsigned shift : {16, 8, 0}) bytes[out++] = static_cast<char>(group >> shift);
  }
  bytes.resize(length);
  return bytes;
}

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string checksum_prefix(std::string_view digits) {
  return fmt::format("{:016x}:", hash_of(digits));
}

}  // namespace

std::string to_text(const Envelope& envelope) {
  std::vector<Node> copies;
  copies.reserve(envelope.copies.size());
  for (const auto [number, original] : envelope.copies) {
    copies.push_back(Node::tuple({number, original}));
  }
  std::string table = container::encode_tree(Map{{"tree", Node::bytes(envelope.tree)},
                                                 {"metadata", envelope.metadata},
                                                 {"fingerprint", envelope.fingerprint},
                                                 {"copies", Node::list(std::move(copies))}});
  const std::string digits = to_base64(std::move(table));
  return checksum_prefix(digits) + digits;
}

Envelope envelope_from(std::string_view text) {
  const std::string_view digits = text.substr(text.find(':') + 1);
  if (!text.starts_with(checksum_prefix(digits))) {
    fail(ErrorKind::corrupt, "the tree in its metadata ({}) is damaged", kEnvelopeKey);
  }
  return expecting_structure("the tree in its metadata", [&] {
    const Node fields = container::decode_tree(from_base64(std::string(digits)));
    Envelope envelope{fields["tree"].as_bytes(), fields["metadata"].map(),
                      fields["fingerprint"].as_unsigned()};
    for (const Node& copy : fields["copies"].items()) {
      envelope.copies.push_back({copy[0].as_unsigned(), copy[1].as_unsigned()});
    }
    return envelope;
  });
}

std::vector<const Map::Entry*> numbered(const Map& tensors) {
  std::vector<std::pair<std::string_view, const Map::Entry*>> named;
  named.reserve(tensors.size());
  for (const Map::Entry& entry : tensors) named.emplace_back(entry.key.as_text(), &entry);
  // Numbered names come in long sorted runs, on which a merge sort is the faster.
  std::ranges::stable_sort(named);
  std::vector<const Map::Entry*> entries;
  entries.reserve(named.size());
  for (const auto& [name, entry] : named) entries.push_back(entry);
  return entries;
}

std::uint64_t fingerprint(std::span<const Map::Entry* const> tensors) {
  std::string description;
  for (const Map::Entry* entry : tensors) {
    const Tensor& tensor = entry->value.tensor();
    for (const std::string_view text :
         {std::string_view(entry->key.as_text()), name(tensor.dtype)}) {
      append_value<std::uint64_t>(description, text.size());
      description += text;
    }
    append_value<std::uint64_t>(description, tensor.shape.size());
    for (const std::uint64_t size : tensor.shape) append_value(description, size);
  }
  return hash_of(description);
}

}  // namespace ckpt::formats::safetensors
