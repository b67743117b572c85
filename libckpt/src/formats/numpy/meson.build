core_sources += files('numpy.cpp')
