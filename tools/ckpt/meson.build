cli_sources = files(
  'command.cpp',
  'convert.cpp',
  'diff.cpp',
  'gc.cpp',
  'inspect.cpp',
  'main.cpp',
  'pin.cpp',
  'progress.cpp',
  'recover.cpp',
  'terminal.cpp',
  'verify.cpp',
)

ckpt_program = executable(
  'ckpt',
  cli_sources,
  dependencies: [ckpt_static_dep, fmt_dep, dependency('CLI11', include_type: 'system')],
  install: true,
)
