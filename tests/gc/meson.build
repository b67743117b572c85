unit_test_sources += files('retention_test.cpp')
