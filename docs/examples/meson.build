executable('read_weights', 'read_weights.cpp', dependencies: ckpt_dep, override_options: ['optimization=0'])
if is_variable('ckpt_torch_dep')
  executable('trainer', 'trainer.cpp', dependencies: ckpt_torch_dep, override_options: ['optimization=0'])
endif
