unit_test_sources += files('cast_test.cpp')
