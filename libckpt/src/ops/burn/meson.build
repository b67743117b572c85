core_sources += files('fill.cpp', 'layout.cpp', 'orientation.cpp', 'weights.cpp')
