core_sources += files('huggingface.cpp')
