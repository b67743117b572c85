core_sources += files('burn.cpp')
