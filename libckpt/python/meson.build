python = import('python').find_installation(pure: false)

nanobind_root = run_command(
  python, '-c', 'import nanobind; print(nanobind.__path__[0], end="")', check: true,
).stdout()
nanobind_headers = declare_dependency(
  compile_args: ['-isystem' + nanobind_root / 'include', '-DNB_COMPACT_ASSERTIONS'],
  dependencies: python.dependency(include_type: 'system'),
)
nanobind = static_library(
  'nanobind',
  nanobind_root / 'src/nb_combined.cpp',
  cpp_args: ['-isystem' + nanobind_root / 'ext/robin_map/include', '-fno-strict-aliasing', '-DNDEBUG', '-w'],
  dependencies: nanobind_headers,
  gnu_symbol_visibility: 'hidden',
)

native_sources = files(
  'native/decode.cpp',
  'native/encode.cpp',
  'native/files.cpp',
  'native/memory.cpp',
  'native/module.cpp',
  'native/restoring.cpp',
  'native/runs.cpp',
  'native/trees.cpp',
)

# Laid out in the build directory as it is installed, so that it can be imported from there.
subdir('libckpt')
