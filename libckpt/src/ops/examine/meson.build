core_sources += files(
  'anatomy.cpp',
  'sections.cpp',
)
