#pragma once

#include <ckpt/libtorch.h>

namespace ckpt::libtorch {

// Uninitialised, with the dtype and shape of `like`.
at::Tensor empty_like(const Tensor& like, at::Device device);

}  // namespace ckpt::libtorch
