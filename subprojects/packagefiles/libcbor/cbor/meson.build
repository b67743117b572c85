version = meson.project_version().split('.')
configure_file(
  output: 'configuration.h',
  configuration: {
    'CBOR_MAJOR_VERSION': version[0],
    'CBOR_MINOR_VERSION': version[1],
    'CBOR_PATCH_VERSION': version[2],
    'CBOR_BUFFER_GROWTH': 2,
    'CBOR_MAX_STACK_SIZE': 2048,
    'CBOR_PRETTY_PRINTER': 0,
    'CBOR_RESTRICT_SPECIFIER': '__restrict',
  },
)
configure_file(output: 'cbor_export.h', configuration: {'CBOR_EXPORT': true})
