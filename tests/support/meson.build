unit_test_sources += files('support.cpp')
