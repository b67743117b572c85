core_sources += files('envelope.cpp', 'file.cpp', 'flatten.cpp', 'unflatten.cpp')
