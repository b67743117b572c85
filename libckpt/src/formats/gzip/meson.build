core_sources += files('deflate.cpp', 'inflate.cpp')
