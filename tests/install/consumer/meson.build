project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

ckpt_dep = dependency('ckpt', default_options: ['torch=enabled'])
executable('core', 'core.cpp', dependencies: ckpt_dep)
executable('adapter', 'adapter.cpp', dependencies: dependency('ckpt_torch'))
