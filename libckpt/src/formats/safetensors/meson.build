core_sources += files('safetensors.cpp')
