# An installed library is preferred; most of the others are built from subprojects/.

# These build with CMake, which a wrap alone cannot pass options to.
# Wrap: [names when installed, CMake target, CMake options to turn off]
cmake_wraps = {
  'cli11': ['CLI11', 'CLI11', ['CLI11_BUILD_DOCS', 'CLI11_BUILD_EXAMPLES', 'CLI11_BUILD_TESTS']],
  'fmt': ['fmt', 'fmt', ['FMT_DOC', 'FMT_TEST']],
  'highway': ['libhwy', 'hwy', ['HWY_ENABLE_CONTRIB', 'HWY_ENABLE_EXAMPLES', 'HWY_ENABLE_TESTS']],
  'libcbor': ['libcbor', 'cbor', ['SANITIZE', 'WITH_EXAMPLES']],
  'msgpack-c': [['msgpack-c', 'msgpack'], 'msgpack-c', ['MSGPACK_BUILD_EXAMPLES']],
  'simdjson': ['simdjson', 'simdjson', ['SIMDJSON_SINGLEHEADER']],
  'zlib': ['zlib', 'zlibstatic', ['ZLIB_BUILD_SHARED', 'ZLIB_BUILD_TESTING']],
}
found = {}
foreach wrap, recipe : cmake_wraps
  library = dependency(
    recipe[0],
    include_type: 'system',
    allow_fallback: false,
    required: get_option('wrap_mode') == 'nofallback',
  )
  if not library.found() or get_option('wrap_mode') == 'forcefallback' or wrap in get_option('force_fallback_for')
    cmake = import('cmake')
    options = cmake.subproject_options()
    options.add_cmake_defines({
      'CMAKE_BUILD_TYPE': 'Release',
      'CMAKE_POLICY_VERSION_MINIMUM': '3.5',
      'CMAKE_POSITION_INDEPENDENT_CODE': true,
    })
    foreach option : ['BUILD_SHARED_LIBS', 'BUILD_TESTING'] + recipe[2]
      options.add_cmake_defines({option: false})
    endforeach
    options.set_install(false)
    options.set_override_option('warning_level', '0')
    options.set_override_option('werror', 'false')
    library = cmake.subproject(wrap, options: options).dependency(recipe[1]).as_system()
  endif
  found += {wrap: library}
endforeach

cli11_dep = found['cli11']
fmt_dep = found['fmt']
xxhash_dep = dependency('libxxhash', include_type: 'system')
core_deps = [
  dependency('threads'),
  meson.get_compiler('cpp').find_library('resolv'),  # The C library keeps base64 there.
  fmt_dep,
  xxhash_dep,
  found['libcbor'],
  found['highway'],
  dependency('libisal', include_type: 'system'),
  dependency('libzstd', include_type: 'system'),
  found['msgpack-c'],
  dependency('nlohmann_json', include_type: 'system'),
  found['simdjson'],
  found['zlib'],
]
