libtorch_dir = get_option('libtorch_dir')
if libtorch_dir == ''
  # PyTorch's Python package holds a LibTorch.
  finder = find_program('python3', required: get_option('torch'))
  if not finder.found()
    subdir_done()
  endif
  locate = 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])'
  libtorch_dir = run_command(finder, '-c', locate, check: false).stdout().strip()
endif
has_libtorch = libtorch_dir != '' and import('fs').is_dir(libtorch_dir / 'include' / 'torch')
if not get_option('torch').require(has_libtorch, error_message: 'name LibTorch with -Dlibtorch_dir').allowed()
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
