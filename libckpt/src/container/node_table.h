// A tree as a flat MessagePack table of nodes (docs/format.md, "Node tables"). The ckz container
// stores its trees so, and the other formats carry in it what they cannot say themselves.
#pragma once

#include <ckpt/tree.h>

#include <functional>
#include <string>

namespace ckpt::container {

// Gives the number by which the table refers to a tensor's bytes. It is called once for each tensor
// node that has a source, in the order of the tree.
using BlobNumbering = std::function<std::uint64_t(const Tensor& tensor)>;
// Gives the bytes for such a number. `tensor` has only its dtype and shape yet.
using BlobLookup = std::function<SourcePtr(std::uint64_t number, const Tensor& tensor)>;

// Without a callback, a tensor with bytes is an error. Decoding throws `corrupt` or `limit`.
std::string encode_tree(const Node& root, const BlobNumbering& number_of = {});
Node decode_tree(std::string_view table, const BlobLookup& source_of = {});

}  // namespace ckpt::container
