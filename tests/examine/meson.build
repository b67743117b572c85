unit_test_sources += files('kernels_test.cpp')
