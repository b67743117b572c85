unit_test_sources += files('incremental_test.cpp', 'manager_test.cpp', 'restore_test.cpp', 'resume_test.cpp')

# On its own, so that the other tests do not link LibTorch. test_libtorch.py runs it.
if is_variable('ckpt_torch_dep')
  executable(
    'libtorch_tests',
    'libtorch_test.cpp',
    '../support/support.cpp',
    objects: libckpt_torch.extract_all_objects(recursive: false),
    include_directories: ['..', adapter_includes],
    dependencies: [ckpt_internal_dep, libtorch_dep, gtest_deps],
    override_options: test_options,
  )
endif
