extension = python.extension_module(
  '_core',
  native_sources,
  dependencies: [ckpt_static_dep, nanobind_headers],
  link_with: nanobind,
  link_args: ['-Wl,--exclude-libs,ALL', standalone_link_args],
  install: not get_option('wheel'),
  subdir: 'libckpt',
)
runtime_targets += extension

foreach name : [
  '__init__.py', '_checkpoint.py', '_containers.py', '_core.pyi', '_ema.py', '_file_objects.py',
  '_files.py', '_generators.py', '_layout.py', '_manager.py', '_numpy.py', '_parts.py',
  '_results.py', '_runs.py', '_sampler.py', '_torch.py', '_values.py', '_whole.py', '_writer.py',
  'distributed.py', 'py.typed',
]
  runtime_targets += import('fs').copyfile(name)
  python.install_sources(name, subdir: 'libckpt')
endforeach
subdir('lightning')
