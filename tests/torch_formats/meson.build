unit_test_sources += files('zip_test.cpp')

if is_variable('libtorch_dep')
  executable('write_archives', 'write_archives.cpp', dependencies: libtorch_dep, override_options: test_options)
endif
