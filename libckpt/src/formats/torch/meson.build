core_sources += files(
  'archive.cpp',
  'dialect.cpp',
  'extras.cpp',
  'legacy.cpp',
  'modules.cpp',
  'names.cpp',
  'script.cpp',
  'torch.cpp',
  'write.cpp',
)
