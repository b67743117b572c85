executable('peak_memory', 'peak_memory.cpp')
executable('codec_speed', 'codec_speed.cpp', dependencies: ckpt_internal_dep)
if is_variable('ckpt_torch_dep')
  executable('libtorch', 'libtorch.cpp', dependencies: ckpt_torch_dep, override_options: ['optimization=0'])
endif
