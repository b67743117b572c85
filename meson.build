project(
  'libckpt',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20', 'buildtype=custom', 'optimization=2', 'debug=false', 'warning_level=2',
    # The pkg-config and CMake of conda are lost in Debian's lib/x86_64-linux-gnu.
    'libdir=lib', 'pkgconfig.relocatable=true',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments('-Wshadow=local', '-Wnon-virtual-dtor', '-Wno-missing-field-initializers'),
  language: 'cpp',
)
# GCC 12 sees overlaps in std::string's own concatenation (GCC bug 105329).
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

# A wheel cannot count on a C++ library as new as its compiler's.
standalone_link_args = get_option('wheel') ? ['-static-libstdc++', '-s'] : []

# What `./dev run` needs besides ckpt.
runtime_targets = []
subdir('libckpt')
subdir('tools/ckpt')
subdir('packaging')
alias_target('runtime', ckpt_program, runtime_targets)

if get_option('wheel')
  subdir('libckpt/python/wheel')
endif
if get_option('tests')
  subdir('tools/bench')
  subdir('tools/dev')
  subdir('docs/examples')
  subdir('tests')
  subdir('tests/install')
  subdir('fuzz')
endif
