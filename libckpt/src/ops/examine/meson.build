core_sources += files(
  'anatomy.cpp',
  'findings.cpp',
  'inventory.cpp',
  'kernels.cpp',
  'parameters.cpp',
  'sections.cpp',
  'spelling.cpp',
  'statistics.cpp',
  'values.cpp',
)
