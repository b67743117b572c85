# The tests build these outside the checkout. This tells clang-tidy how they are compiled.
if is_variable('ckpt_torch_dep')
  static_library(
    'consumers',
    'consumer/adapter.cpp',
    'consumer/core.cpp',
    dependencies: ckpt_torch_dep,
    build_by_default: false,
  )
endif
