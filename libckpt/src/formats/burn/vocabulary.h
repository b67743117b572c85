// How Burn spells dtypes, parameter ids and the envelope of a record, and where a tree keeps them.
#pragma once

#include <ckpt/checkpoint.h>

#include <optional>
#include <string>
#include <string_view>

namespace ckpt::formats::burn {

// The key of Checkpoint::metadata that marks a tree as being in Burn's names and layouts. Its value
// is the envelope of a record, or the strings in a Burnpack's header.
inline constexpr std::string_view kBurnKey = "burn";
// Holds the rank of the parameter beside each one's optimizer state, as in a Burnpack.
inline constexpr std::string_view kRankKey = "__rank";

inline bool is_burn_tree(const Checkpoint& checkpoint) {
  return checkpoint.metadata.find(kBurnKey) != nullptr;
}

// The five strings that records start with.
bool is_envelope(const Node& node);
Node default_envelope();

// Null unless `node` is the optimizer state of one parameter.
const Node* rank_of_state(const Node& node);

// From the three fields of a stored tensor.
Tensor make_tensor(SourcePtr bytes, const Node& shape, const Node& dtype);
Shape shape_from(const Node& list);

// Null if Burn has no such dtype.
Node dtype_spelling(const Tensor& tensor);
Shape stored_shape(const Tensor& tensor);
// Throws `unsupported` unless Burn has the tensor's dtype and the tensor has bytes.
void require_loadable(const Tensor& tensor);

// Null for a tensor that is no parameter.
const Node* parameter_id(const Tensor& tensor);
void set_parameter_id(Tensor& tensor, const Node& id);

// Records spell an id in base 32, and a Burnpack holds the number. Text that is no such spelling,
// like the UUIDs of old records, is hashed.
std::string id_text(std::uint64_t number);
std::uint64_t id_number(std::string_view text);
// An id for a parameter that has only a name.
std::string id_for_name(std::string_view name);

}  // namespace ckpt::formats::burn
