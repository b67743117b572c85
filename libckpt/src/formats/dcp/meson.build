core_sources += files('dcp.cpp')
