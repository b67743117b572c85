core_sources += files('envelope.cpp', 'file_reader.cpp', 'file_writer.cpp', 'flatten.cpp', 'unflatten.cpp')
