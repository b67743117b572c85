core_sources += files('cast.cpp', 'kernels.cpp', 'widen.cpp')
