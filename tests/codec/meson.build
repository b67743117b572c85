unit_test_sources += files('codec_test.cpp')
