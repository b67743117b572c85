core_sources += files('builtins.cpp', 'pickler.cpp', 'scanner.cpp', 'stack.cpp', 'text.cpp', 'unpickler.cpp')
