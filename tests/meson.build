gtest_deps = [
  dependency('gtest', main: true, include_type: 'system'),
  dependency('gmock', include_type: 'system'),
]
# Tests are built far more often than they run.
test_options = ['optimization=0']

unit_test_sources = []
foreach area : [
  'support', 'core', 'io', 'codec', 'container', 'torch_formats', 'burn', 'convert', 'examine', 'gc', 'manager',
  'manual',
]
  subdir(area)
endforeach

unit_tests = executable(
  'unit_tests',
  unit_test_sources,
  dependencies: [ckpt_internal_dep, gtest_deps],
  override_options: test_options,
)
test('unit', unit_tests, protocol: 'gtest', timeout: 600)
