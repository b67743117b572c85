#pragma once

#include <ckpt/tree.h>

namespace CKPT_PUBLIC ckpt {

// Replaces OmegaConf's objects, in which Hydra users keep hyperparameters, by the maps, lists and
// values that they hold. This is for showing and comparing: it changes the tree in place.
void unwrap_configs(Node& root);

}  // namespace CKPT_PUBLIC ckpt
