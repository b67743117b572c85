candidates = [get_option('libtorch_dir')]
if candidates == ['']
  # PyTorch brings a LibTorch: inside its package if it came from pip, beside Python if from conda.
  locate = 'import importlib.util as u, sys; print(sys.prefix); print(*u.find_spec("torch").submodule_search_locations)'
  finder = find_program('python3', required: false)
  candidates = finder.found() ? run_command(finder, '-c', locate, check: false).stdout().strip().split('\n') : []
endif
libtorch_dir = ''
foreach candidate : candidates
  if candidate != '' and import('fs').is_dir(candidate / 'include/torch/csrc/api')
    libtorch_dir = candidate
  endif
endforeach
if get_option('torch').require(libtorch_dir != '', error_message: 'name LibTorch with -Dlibtorch_dir').disabled()
  subdir_done()
endif

# Meson's CMake lookup of Torch drops libtorch_cpu, so the libraries are found one by one.
libtorch_libraries = []
foreach library : ['torch', 'torch_cpu', 'c10']
  libtorch_libraries += cpp.find_library(library, dirs: libtorch_dir / 'lib')
endforeach
libtorch_dep = declare_dependency(
  compile_args: [
    '-isystem' + libtorch_dir / 'include',
    '-isystem' + libtorch_dir / 'include/torch/csrc/api/include',
  ],
  dependencies: libtorch_libraries,
)

adapter_includes = include_directories('include')
libckpt_torch = library(
  'ckpt_torch',
  'ema.cpp',
  'optimizers.cpp',
  'parts.cpp',
  'tensors.cpp',
  include_directories: adapter_includes,
  dependencies: [ckpt_dep, libtorch_dep],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + exports,
  link_depends: exports,
  version: meson.project_version(),
  install: true,
  install_rpath: '$ORIGIN:' + libtorch_dir / 'lib',
)
install_headers('include/ckpt/libtorch.h', subdir: 'ckpt')

ckpt_torch_dep = declare_dependency(
  include_directories: adapter_includes,
  link_with: libckpt_torch,
  dependencies: [ckpt_dep, libtorch_dep],
)
meson.override_dependency('ckpt_torch', ckpt_torch_dep)
