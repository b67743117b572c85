subdir('dependencies')

public_includes = include_directories('include')
private_includes = include_directories('include', 'src')

exports = meson.project_source_root() / 'packaging/exports.map'

core_sources = []
core_parts = []
foreach layer : ['core', 'io', 'codec', 'container', 'formats', 'ops', 'run']
  subdir('src' / layer)
endforeach

libckpt = both_libraries(
  'ckpt',
  core_sources,
  include_directories: private_includes,
  dependencies: core_deps,
  link_whole: core_parts,
  cpp_args: '-DCKPT_VERSION="@0@"'.format(meson.project_version()),
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + exports,
  link_depends: exports,
  version: meson.project_version(),
  install: true,
)
install_subdir('include/ckpt', install_dir: get_option('includedir'))

ckpt_dep = declare_dependency(
  include_directories: public_includes,
  link_with: libckpt.get_shared_lib(),
)
ckpt_static_dep = declare_dependency(
  include_directories: public_includes,
  link_with: libckpt.get_static_lib(),
)
# For tests and benchmarks, which reach behind the public headers.
ckpt_internal_dep = declare_dependency(
  include_directories: private_includes,
  link_with: libckpt.get_static_lib(),
  dependencies: core_deps,
)
meson.override_dependency('ckpt', ckpt_dep)

if not get_option('torch').disabled()
  subdir('torch')
endif
if not get_option('python').disabled()
  subdir('python')
endif
