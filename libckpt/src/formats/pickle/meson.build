core_sources += files('builtins.cpp', 'pickler.cpp', 'scanner.cpp', 'text.cpp', 'unpickler.cpp')
