project('zstd', 'c', version: '1.5.7')

sources = ['lib/decompress/huf_decompress_amd64.S']  # Empty on other processors.
foreach folder, names : {
  'common': ['entropy_common', 'error_private', 'fse_decompress', 'xxhash', 'zstd_common'],
  'compress': [
    'fse_compress', 'hist', 'huf_compress', 'zstd_compress', 'zstd_compress_literals',
    'zstd_compress_sequences', 'zstd_compress_superblock', 'zstd_double_fast', 'zstd_fast',
    'zstd_lazy', 'zstd_ldm', 'zstd_opt', 'zstd_preSplit',
  ],
  'decompress': ['huf_decompress', 'zstd_ddict', 'zstd_decompress', 'zstd_decompress_block'],
}
  foreach name : names
    sources += f'lib/@folder@/@name@.c'
  endforeach
endforeach

zstd = static_library('zstd', sources)
zstd_dep = declare_dependency(include_directories: include_directories('lib'), link_with: zstd)
