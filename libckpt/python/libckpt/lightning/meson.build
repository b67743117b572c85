foreach name : ['__init__.py', '_callback.py', '_ema.py', '_io.py', '_run.py']
  runtime_targets += import('fs').copyfile(name)
  python.install_sources(name, subdir: 'libckpt/lightning')
endforeach
