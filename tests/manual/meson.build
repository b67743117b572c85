if is_variable('ckpt_torch_dep')
  executable(
    'cpp_examples',
    custom_target(
      input: ['pages.py', '../../docs/cpp.md'],
      output: 'cpp_examples.cpp',
      command: [find_program('python3'), '@INPUT@'],
      capture: true,
    ),
    cpp_args: '-Wno-unused-variable',
    dependencies: ckpt_torch_dep,
    override_options: test_options,
  )
endif
