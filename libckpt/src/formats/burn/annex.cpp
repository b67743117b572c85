#include "formats/burn/annex.h"

#include <memory_resource>
#include <unordered_map>

#include "codec/hash.h"
#include "container/node_table.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::formats::burn {

void Annex::note_name(std::string_view name) { digest_ = codec::hash64(bytes_of(name), digest_); }

void Annex::describe(const Checkpoint& checkpoint, bool with_tree) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<const Source*, std::size_t> numbers(stored_.size(), &arena);
  for (std::size_t i = 0; i < stored_.size(); ++i) numbers.try_emplace(stored_[i].get(), i);
  Map contents{{"metadata", checkpoint.metadata}};
  if (with_tree) contents.set("tree", checkpoint.root);
  table_ = container::encode_tree(std::move(contents), [&](const Tensor& tensor) {
    const auto [entry, is_new] = numbers.try_emplace(tensor.source.get(), stored_.size());
    if (is_new) stored_.push_back(tensor.source);
    return entry->second;
  });
}

SourcePtr Annex::encode() const {
  std::string encoded;
  append_value(encoded, digest_);
  return own(std::move(encoded) + table_);
}

bool Annex::restore(std::string_view encoded, Checkpoint& checkpoint) const {
  if (encoded.size() < sizeof digest_ || load<std::uint64_t>(encoded.data()) != digest_) {
    fail(ErrorKind::corrupt, "its names were damaged or edited after libckpt wrote it");
  }
  const Node contents = container::decode_tree(
      encoded.substr(sizeof digest_), [&](std::uint64_t number, const Tensor&) {
        if (number >= stored_.size()) fail(ErrorKind::corrupt, "tensor {} is missing", number);
        return stored_[number];
      });
  checkpoint.metadata = contents["metadata"].map();
  const Node* tree = contents.find("tree");
  if (tree) checkpoint.root = *tree;
  return tree != nullptr;
}

}  // namespace ckpt::formats::burn
