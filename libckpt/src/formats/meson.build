core_sources += files('checkpoint.cpp', 'refusal.cpp', 'table.cpp')
foreach family : ['burn', 'dcp', 'gzip', 'huggingface', 'numpy', 'pickle', 'safetensors', 'storage', 'torch', 'zip']
  subdir(family)
endforeach
