core_sources += files(
  'anatomy.cpp',
  'diff.cpp',
  'distance.cpp',
  'findings.cpp',
  'inventory.cpp',
  'kernels.cpp',
  'pairing.cpp',
  'parameters.cpp',
  'sections.cpp',
  'spelling.cpp',
  'statistics.cpp',
  'values.cpp',
)
