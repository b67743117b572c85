#include "formats/safetensors/envelope.h"

#include <resolv.h>

#include <algorithm>

#include "codec/hash.h"
#include "container/node_table.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::formats::safetensors {
namespace {

std::string to_base64(std::string_view bytes) {
  std::string text(ceil_div(bytes.size(), 3) * 4, '\0');
  b64_ntop(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), text.data(),
           text.size() + 1);
  return text;
}

std::string from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  const int size =
      b64_pton(text.c_str(), reinterpret_cast<unsigned char*>(bytes.data()), bytes.size());
  if (size < 0) fail(ErrorKind::mismatch, "it is not base64");
  bytes.resize(size);
  return bytes;
}

std::string checksum_prefix(std::string_view digits) {
  return fmt::format("{:016x}:", codec::hash64(bytes_of(digits)));
}

}  // namespace

std::string to_text(const Envelope& envelope) {
  std::vector<Node> copies;
  copies.reserve(envelope.copies.size());
  for (const auto [number, original] : envelope.copies) {
    copies.push_back(Node::tuple({number, original}));
  }
  const std::string table = container::encode_tree(Map{{"tree", Node::bytes(envelope.tree)},
                                                       {"metadata", envelope.metadata},
                                                       {"fingerprint", envelope.fingerprint},
                                                       {"copies", Node::list(std::move(copies))}});
  const std::string digits = to_base64(table);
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
  return codec::hash64(bytes_of(description));
}

}  // namespace ckpt::formats::safetensors
