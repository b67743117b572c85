core_sources += files(
  'capture.cpp',
  'incremental.cpp',
  'lineage.cpp',
  'manager.cpp',
  'resume.cpp',
  'run_writer.cpp',
  'writer_lock.cpp',
)
