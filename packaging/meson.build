pkgconfig = import('pkgconfig')
pkgconfig.generate(libckpt, description: 'Safe, small and fast checkpoints for model training')

cmake_files = ['ckptConfig.cmake', 'ckptConfigVersion.cmake']
cmake_values = {
  'version': meson.project_version(),
  'libdir': get_option('prefix') / get_option('libdir'),
  'includedir': get_option('prefix') / get_option('includedir'),
}

if is_variable('libckpt_torch')
  pkgconfig.generate(
    libraries: ['-L${libdir}', '-lckpt_torch', '-L${libtorch}/lib', '-ltorch', '-ltorch_cpu', '-lc10'],
    name: 'ckpt_torch',
    description: 'The LibTorch adapter of libckpt',
    requires: 'ckpt =' + meson.project_version(),
    extra_cflags: ['-isystem${libtorch}/include', '-isystem${libtorch}/include/torch/csrc/api/include'],
    variables: {'libtorch': libtorch_dir},
  )
  cmake_files += 'ckptTorch.cmake'
  cmake_values += {'libtorch_dir': libtorch_dir}
endif

# Meson's cmake module would write these too, but only where CMake is installed.
foreach name : cmake_files
  configure_file(
    input: name + '.in',
    output: name,
    configuration: cmake_values,
    install_dir: get_option('libdir') / 'cmake/ckpt',
    install_tag: 'devel',
  )
endforeach
