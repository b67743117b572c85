core_sources += files('elementwise.cpp', 'view.cpp')
