// Which entry of a stored map belongs to which of a live one.
#pragma once

#include <ckpt/match.h>
#include <ckpt/tree.h>

#include <string>
#include <vector>

namespace ckpt::restore {

// For each live entry, its stored one or null.
using Pairing = std::vector<const Map::Entry*>;

// The keys of a model, or of a map of only tensors, are matched with `options`. Others must be
// equal.
Pairing pair_entries(const Map& live, const Map& stored, bool is_model,
                     const MatchOptions& options);

// For maps that have no pair: what each holds and what might help, starting with ": ", or nothing.
std::string explain_unpaired(const Map& live, const Node& stored, const std::string& stored_path);

}  // namespace ckpt::restore
