core_sources += files('recover.cpp', 'verify.cpp')
