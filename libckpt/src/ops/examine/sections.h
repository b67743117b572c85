#pragma once

#include <ckpt/anatomy.h>

namespace ckpt::examine {

// A map's value or an object's attribute, or null.
const Node* field(const Node& node, const Node& key);
bool is_container(const Node& node);
bool holds_tensors(const Node& node);

// As Anatomy::sections() gives them.
std::vector<Section> find_sections(const Checkpoint& checkpoint);

}  // namespace ckpt::examine
