test_sources = files(
  'harness/allocator.c',
  'harness/cloud.c',
  'harness/compare.c',
  'harness/harness.c',
  'harness/matrix.c',
  'harness/self_test.c',
)

# Engine

# Networks

# CPU back end
test_sources += files('test_cpu.c')

# Files and the command

test_args = ['-DTEST_DEFAULT_SHARED="@0@"'.format(meson.project_source_root() / '..' / 'shared')]
test_deps = [voxen_dep, criterion_dep, jansson_dep, math_dep, threads_dep]
test_deps += get_variable('voxen_io_dep', [])

test_program = executable('voxen-tests', test_sources, c_args: test_args, dependencies: test_deps)
test('criterion', test_program, suite: 'criterion', is_parallel: false, timeout: 3600)
