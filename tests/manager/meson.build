unit_test_sources += files('manager_test.cpp', 'restore_test.cpp')

# On its own, so that the other tests do not link LibTorch. test_libtorch.py runs it.
if is_variable('ckpt_torch_dep')
  executable(
    'libtorch_tests',
    'libtorch_test.cpp',
    '../support/support.cpp',
    include_directories: '..',
    dependencies: [ckpt_torch_dep, gtest_deps],
    override_options: test_options,
  )
endif
