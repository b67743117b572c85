core_sources += files('descr.cpp', 'literal.cpp', 'npy.cpp', 'npz.cpp', 'pickled.cpp')
