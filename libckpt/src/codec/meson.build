core_sources += files(
  'block.cpp',
  'finiteness.cpp',
  'hash.cpp',
  'kernels.cpp',
  'plan.cpp',
  'plane_encoder.cpp',
  'plane_reader.cpp',
  'prediction.cpp',
  'scratch.cpp',
  'zstd.cpp',
)

xxh3_variants = {'Baseline': []}
if host_machine.cpu_family() == 'x86_64'
  xxh3_variants += {'Avx2': ['-mavx2'], 'Avx512': ['-mavx512f']}
endif
foreach variant, flags : xxh3_variants
  core_parts += static_library(
    'xxh3_' + variant.to_lower(),
    'xxh3.cpp',
    include_directories: private_includes,
    implicit_include_directories: false,
    dependencies: xxhash_dep.partial_dependency(compile_args: true, includes: true),
    cpp_args: flags + ['-DCKPT_XXH3_VARIANT=kXxh3' + variant],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach

subdir('cast')
