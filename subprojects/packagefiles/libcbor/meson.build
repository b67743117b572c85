project('libcbor', 'c', version: '0.10.2')

subdir('cbor')

sources = ['src/allocators.c', 'src/cbor.c']
foreach name : [
  'arrays', 'bytestrings', 'callbacks', 'common', 'encoding', 'floats_ctrls', 'ints', 'maps',
  'serialization', 'streaming', 'strings', 'tags', 'internal/builder_callbacks', 'internal/encoders',
  'internal/loaders', 'internal/memory_utils', 'internal/stack', 'internal/unicode',
]
  sources += f'src/cbor/@name@.c'
endforeach

includes = include_directories('.', 'src')
cbor = static_library(
  'cbor',
  sources,
  include_directories: includes,
  dependencies: meson.get_compiler('c').find_library('m'),
)
cbor_dep = declare_dependency(include_directories: includes, link_with: cbor)
