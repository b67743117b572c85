core_sources += files('directory.cpp', 'index.cpp', 'parts.cpp', 'shard_writer.cpp')
