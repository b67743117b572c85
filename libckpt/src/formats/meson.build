core_sources += files('checkpoint.cpp', 'refusal.cpp', 'table.cpp')
foreach family : ['burn', 'dcp', 'huggingface', 'numpy', 'pickle', 'safetensors', 'storage', 'torch', 'zip']
  subdir(family)
endforeach
