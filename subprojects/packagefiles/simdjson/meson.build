project('simdjson', 'cpp', version: '3.12.3')

simdjson = static_library('simdjson', 'singleheader/simdjson.cpp')
simdjson_dep = declare_dependency(
  include_directories: include_directories('singleheader'),
  link_with: simdjson,
)
