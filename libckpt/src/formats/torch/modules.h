// A whole pickled nn.Module keeps its weights deep inside: _modules/fc/_parameters/weight. In the
// tree it is its state dict: a map whose `type` is the module, with each weight's key in the place
// of that weight.
#pragma once

#include <ckpt/tree.h>

namespace ckpt::formats::torch {

// Turns the modules in a tree that was just read into such maps.
void expose_weights(Node& root);

// The tree with those maps turned back. One whose keys have been changed becomes a plain map.
Node restore_modules(const Node& root);

}  // namespace ckpt::formats::torch
