// Pairing the dotted keys of two state dicts, such as "module.fc.weight" and "fc.weight".
//
// Wrappers are ignored on either side: "_orig_mod." (torch.compile), "_fsdp_wrapped_module." and
// "_checkpoint_wrapped_module." anywhere in a key, and "module." (DataParallel, DDP) where all the
// keys of that side start with it, so that a real child called "module" keeps its name.
#pragma once

#include <ckpt/export.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace CKPT_PUBLIC ckpt {

struct Rename {
  std::string from, to;

  bool operator==(const Rename&) const = default;
};

struct MatchOptions {
  // A wanted key takes the stored key that is its longest suffix in whole segments.
  bool by_suffix = false;
  // Stored keys that start with the whole segments `from` start with `to` instead; either may be
  // empty. The first rule that fits applies. Unless `to` is empty, the result is no one's suffix.
  std::vector<Rename> rename{};
};

struct KeyMatch {
  // For each wanted key, the position of its stored key.
  std::vector<std::optional<std::size_t>> stored_of{};
  // The positions of the stored keys that nothing took.
  std::vector<std::size_t> unexpected{};
  // The leading wrappers that were ignored, such as "module._orig_mod.".
  std::string wanted_wrapper{}, stored_wrapper{};
  // A sentence for each stored key with two claims on it, and for each pair of keys that differ
  // only in wrappers. Such keys are still paired as well as can be, which is no basis for loading.
  std::vector<std::string> ambiguities{};
};

// `ties` is empty or has an entry for each wanted key. Keys with the same non-null entry are one
// tensor, and may share a stored key.
KeyMatch match_keys(std::span<const std::string> wanted, std::span<const std::string> stored,
                    const MatchOptions& options = {}, std::span<const void* const> ties = {});

// The keys without their wrappers.
std::vector<std::string> unwrapped(std::span<const std::string> keys);

// The change of prefix that would make the most stored keys equal to wanted ones, if any helps.
std::optional<Rename> suggest_prefix(std::span<const std::string> wanted,
                                     std::span<const std::string> stored);

}  // namespace CKPT_PUBLIC ckpt
