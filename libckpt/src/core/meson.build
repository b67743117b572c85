core_sources += files(
  'bands.cpp',
  'bytes.cpp',
  'dtype.cpp',
  'error.cpp',
  'graph.cpp',
  'json_input.cpp',
  'json_output.cpp',
  'repr.cpp',
  'source.cpp',
  'strided.cpp',
  'tree.cpp',
  'walk.cpp',
)
