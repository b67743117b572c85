cli_sources = files(
  'command.cpp',
  'completion.cpp',
  'convert.cpp',
  'diff.cpp',
  'diff_report.cpp',
  'diff_summary.cpp',
  'figures.cpp',
  'gc.cpp',
  'help.cpp',
  'inspect.cpp',
  'inspect_contents.cpp',
  'inspect_report.cpp',
  'inspect_summary.cpp',
  'main.cpp',
  'outline.cpp',
  'pin.cpp',
  'progress.cpp',
  'recover.cpp',
  'run_text.cpp',
  'run_view.cpp',
  'report.cpp',
  'suggest.cpp',
  'table.cpp',
  'terminal.cpp',
  'verify.cpp',
)

page_sources = {}
foreach name : ['page.html', 'page.css', 'page.js', 'inspect.js', 'diff.js']
  page_sources += {name.underscorify(): import('fs').read('page' / name)}
endforeach
cli_sources += configure_file(
  input: 'page/page_sources.h.in',
  output: 'page_sources.h',
  configuration: page_sources,
)

ckpt_program = executable(
  'ckpt',
  cli_sources,
  dependencies: [ckpt_static_dep, fmt_dep, cli11_dep],
  link_args: standalone_link_args,
  install: not get_option('wheel'),
)
