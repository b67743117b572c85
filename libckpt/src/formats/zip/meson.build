core_sources += files('archive.cpp', 'deflated.cpp', 'stored.cpp', 'writer.cpp')
