fuzzer_sources = files('fuzzer.cpp', 'readers.cpp', 'round_trips.cpp')
if not get_option('fuzz')
  # Tells clang-tidy how they are compiled.
  static_library('fuzzer', fuzzer_sources, dependencies: ckpt_internal_dep, build_by_default: false)
  subdir_done()
endif

# The sanitized builds, for tools/dev/sanitize.sh. Compiling them takes far longer than the tests
# run, so for those only the SIMD kernels are optimised.
fs = import('fs')

common_args = [
  '-DCKPT_VERSION="@0@"'.format(meson.project_version()),
  '-D_GLIBCXX_ASSERTIONS',
  '-gline-tables-only',
  '-fpch-instantiate-templates',
]
address_args = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
thread_args = ['-fsanitize=thread']
includes = [private_includes, include_directories('../tests')]
quick_to_compile = {
  'cpp_pch': 'pch/common.h',
  'override_options': ['optimization=' + get_option('sanitized_optimization')],
  'include_directories': includes,
}

kernel_sources = []
other_sources = []
threaded_sources = []
foreach source : core_sources
  if fs.name(source) == 'kernels.cpp'
    kernel_sources += source
  else
    other_sources += source
  endif
  if fs.name(fs.parent(source)) in ['core', 'io', 'container', 'gzip', 'storage', 'zip', 'verify', 'manager']
    threaded_sources += source
  endif
endforeach
foreach source : unit_test_sources
  if fs.stem(source) in [
    'support', 'container_test', 'prediction_test', 'zip_test', 'manager_test', 'disks', 'faults_test',
    'jobs',
  ]
    threaded_sources += source
  endif
endforeach

address_libraries = [
  static_library(
    'address',
    other_sources,
    cpp_args: common_args + address_args + '-fsanitize=fuzzer-no-link',
    dependencies: core_deps,
    kwargs: quick_to_compile,
  ),
  static_library(
    'address_kernels',
    kernel_sources,
    cpp_args: common_args + address_args,
    dependencies: core_deps,
    include_directories: includes,
    override_options: ['optimization=1'],
  ),
  core_parts,
]

executable(
  'address_tests',
  unit_test_sources,
  cpp_args: common_args + address_args,
  link_args: address_args,
  link_with: address_libraries,
  dependencies: [core_deps, gtest_deps],
  kwargs: quick_to_compile,
)

# What has no threads or locks comes from the ordinary build.
executable(
  'thread_tests',
  threaded_sources,
  cpp_args: common_args + thread_args,
  link_args: thread_args + get_option('plain_library'),
  link_depends: get_option('plain_library'),
  dependencies: [core_deps, gtest_deps],
  kwargs: quick_to_compile,
)

executable(
  'fuzzer',
  fuzzer_sources,
  cpp_args: common_args + address_args,
  link_args: address_args + '-fsanitize=fuzzer',
  link_with: address_libraries,
  dependencies: core_deps,
  kwargs: quick_to_compile,
)
