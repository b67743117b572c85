bundle = [python, files('bundle.py'), find_program('patchelf'), '@INPUT@', '@OUTPUT@']

custom_target(
  input: extension,
  output: [import('fs').name(extension.full_path()), '_libraries'],
  command: [bundle, '_libraries'],
  install: true,
  install_dir: python.get_install_dir() / 'libckpt',
  install_tag: 'python-runtime',
)

# The way from bin/ to the package differs between installations, so ckpt has its own copies.
custom_target(
  input: ckpt_program,
  output: ['ckpt', 'libckpt'],
  command: [bundle, '../libexec/libckpt'],
  install: true,
  install_dir: [get_option('bindir'), get_option('datadir') / 'libexec'],
  install_tag: 'python-runtime',
)
