// Tells the role of one part of a tree from its name and its structure.
#pragma once

#include <ckpt/anatomy.h>

namespace ckpt::examine {

// The words of a key: "EMACallback{'decay': 0.9}" has "ema" and "callback".
class Words {
 public:
  using Names = std::initializer_list<std::string_view>;

  explicit Words(std::string_view key);

  bool any_of(Names names) const;
  bool all_of(Names names) const;
  bool say_average() const;

 private:
  std::vector<std::string> words_;
};

// Whether it is a map with a layer's weight or bias among its own entries, or at any depth.
bool has_layers(const Node& node);
bool holds_layers(const Node& node);

std::optional<Role> role_by_structure(const Node& node);
std::optional<Role> recognise(const std::string& key, const Node& node);

}  // namespace ckpt::examine
