project('highway', 'cpp', version: '1.3.0')

hwy = static_library(
  'hwy',
  'hwy/abort.cc', 'hwy/aligned_allocator.cc', 'hwy/per_target.cc', 'hwy/print.cc', 'hwy/targets.cc',
)
hwy_dep = declare_dependency(include_directories: include_directories('.'), link_with: hwy)
