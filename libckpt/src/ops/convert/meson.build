core_sources += files('select.cpp')
