// What torch.save wrote before PyTorch 1.6: five pickles, then the bytes of each storage.
#pragma once

#include <ckpt/tree.h>

namespace ckpt::formats::torch {

// Whether the first pickle holds that format's magic number.
bool is_legacy(std::string_view head);

Node read_legacy(const SourcePtr& file);

}  // namespace ckpt::formats::torch
