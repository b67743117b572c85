core_sources += files(
  'directory.cpp',
  'file.cpp',
  'input.cpp',
  'output.cpp',
  'pipeline.cpp',
  'system.cpp',
  'temporary.cpp',
  'write_behind.cpp',
)
