core_sources += files('convert.cpp', 'edit.cpp', 'plan.cpp', 'rename.cpp', 'select.cpp', 'weights.cpp')
