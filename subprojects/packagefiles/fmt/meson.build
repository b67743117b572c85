project('fmt', 'cpp', version: '12.1.0')

includes = include_directories('include')
fmt = static_library('fmt', 'src/format.cc', 'src/os.cc', include_directories: includes)
fmt_dep = declare_dependency(include_directories: includes, link_with: fmt)
