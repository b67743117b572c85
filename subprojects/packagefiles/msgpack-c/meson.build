project('msgpack-c', 'c', version: '6.0.1')

subdir('msgpack')

includes = include_directories('.', 'include', 'msgpack')
msgpack = static_library(
  'msgpack-c',
  'src/objectc.c', 'src/unpack.c', 'src/version.c', 'src/vrefbuffer.c', 'src/zone.c',
  include_directories: includes,
)
msgpack_dep = declare_dependency(include_directories: includes, link_with: msgpack)
