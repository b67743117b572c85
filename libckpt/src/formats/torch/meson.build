core_sources += files('torch.cpp')
