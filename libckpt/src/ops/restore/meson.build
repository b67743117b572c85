core_sources += files('match.cpp')
