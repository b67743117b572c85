unit_test_sources += files('core_test.cpp')
