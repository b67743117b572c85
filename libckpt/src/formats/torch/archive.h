// The zip files of torch.save, TorchScript and LibTorch's torch::save.
#pragma once

#include "formats/zip/archive.h"

namespace ckpt::formats::torch {

// Nothing if it is some other zip file.
std::optional<Checkpoint> read_archive(const zip::ArchivePtr& archive);

}  // namespace ckpt::formats::torch
