# Only the parts for CRCs and deflate.
project('isa-l', 'c', version: '2.31.1')

subdir('isa-l')

sources = [
  'crc/crc64_base.c', 'crc/crc_base.c', 'igzip/adler32_base.c', 'igzip/encode_df.c',
  'igzip/flatten_ll.c', 'igzip/huff_codes.c', 'igzip/hufftables_c.c', 'igzip/igzip.c',
  'igzip/igzip_base.c', 'igzip/igzip_icf_base.c', 'igzip/igzip_icf_body.c', 'igzip/igzip_inflate.c',
]
if host_machine.cpu_family() == 'x86_64' and add_languages('nasm', native: false, required: false)
  add_project_arguments('-DAS_FEATURE_LEVEL=10', '-DHAVE_AS_KNOWS_AVX512', language: 'nasm')
  foreach prefix, names : {
    'crc/crc': ['_multibinary'],
    'crc/crc16_t10dif_': ['01', '02', 'by16_10', 'by4', 'copy_by4', 'copy_by4_02'],
    'crc/crc32_gzip_refl_': ['by16_10', 'by8', 'by8_02'],
    'crc/crc32_ieee_': ['01', '02', 'by16_10', 'by4'],
    'crc/crc32_iscsi_': ['00', '01', 'by16_10'],
    'igzip/': ['adler32_avx2_4', 'adler32_sse', 'encode_df_04', 'encode_df_06', 'proc_heap', 'rfc1951_lookup'],
    'igzip/igzip_': [
      'body', 'decode_block_stateless_01', 'decode_block_stateless_04', 'deflate_hash', 'finish',
      'gen_icf_map_lh1_04', 'gen_icf_map_lh1_06', 'icf_body_h1_gr_bt', 'icf_finish',
      'inflate_multibinary', 'multibinary', 'set_long_icf_fg_04', 'set_long_icf_fg_06',
      'update_histogram_01', 'update_histogram_04',
    ],
  }
    foreach name : names
      sources += prefix + name + '.asm'
    endforeach
  endforeach
else
  warning('Building ISA-L without assembly, which slows .pt, .npz and .gz files. Install ISA-L, or NASM on x86-64.')
  sources += ['crc/crc_base_aliases.c', 'igzip/igzip_base_aliases.c', 'igzip/proc_heap_base.c']
endif

isal = static_library('isal', sources, include_directories: include_directories('igzip', 'include'))
isal_dep = declare_dependency(include_directories: include_directories('.'), link_with: isal)
