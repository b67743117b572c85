# A library that is not installed is built from the release that subprojects/ pins.
foreign = {'include_type': 'system', 'default_options': ['warning_level=0', 'werror=false']}

cli11_dep = dependency('CLI11', kwargs: foreign)
fmt_dep = dependency('fmt', kwargs: foreign)
xxhash_dep = dependency('libxxhash', kwargs: foreign)
core_deps = [
  dependency('threads'),
  cpp.find_library('resolv'),  # The C library keeps base64 there.
  fmt_dep,
  xxhash_dep,
  dependency('libcbor', kwargs: foreign),
  dependency('libhwy', kwargs: foreign),
  dependency('libisal', kwargs: foreign),
  dependency('libzstd', kwargs: foreign),
  dependency('msgpack-c', 'msgpack', kwargs: foreign),
  dependency('nlohmann_json', kwargs: foreign),
  dependency('simdjson', kwargs: foreign),
  dependency('zlib', kwargs: foreign),
]
