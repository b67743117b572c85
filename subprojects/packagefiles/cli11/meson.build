project('CLI11', version: '2.7.2')

cli11_dep = declare_dependency(include_directories: include_directories('include'))
