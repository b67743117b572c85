project('xxHash', 'c', version: '0.8.3')

xxhash = static_library('xxhash', 'xxhash.c')
xxhash_dep = declare_dependency(include_directories: include_directories('.'), link_with: xxhash)
