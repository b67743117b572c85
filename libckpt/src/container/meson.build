core_sources += files('container.cpp', 'message_pack.cpp', 'node_table.cpp')
