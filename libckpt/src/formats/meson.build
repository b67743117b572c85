core_sources += files('checkpoint.cpp', 'refusal.cpp', 'table.cpp')
foreach family : ['burn', 'dcp', 'huggingface', 'numpy', 'safetensors', 'torch']
  subdir(family)
endforeach
