unit_test_sources += files('container_test.cpp', 'prediction_test.cpp')
