test_sources = files(
  'harness/allocator.c',
  'harness/cloud.c',
  'harness/compare.c',
  'harness/harness.c',
  'harness/matrix.c',
  'harness/routes.c',
  'harness/self_test.c',
)

# Engine
test_sources += files(
  'engine/golden.c',
  'engine/layer.c',
  'engine/model.c',
  'engine/test_context.c',
  'engine/test_conv.c',
  'engine/test_conv_shapes.c',
  'engine/test_golden.c',
  'engine/test_insert.c',
  'engine/test_kernel_map.c',
  'engine/test_maps.c',
  'engine/test_quantize.c',
  'engine/test_smoke.c',
  'engine/test_streams.c',
  'engine/voxels.c',
)

# Networks
test_sources += files(
  'net/graphs.c',
  'net/interpreter.c',
  'net/support.c',
  'net/test_passes.c',
  'net/test_rows.c',
  'net/test_runs.c',
)

# CPU back end
test_sources += files('test_cpu.c', 'test_cpu_rows.c')

# Files and the command

test_args = ['-DTEST_DEFAULT_SHARED="@0@"'.format(meson.project_source_root() / '..' / 'shared')]
test_deps = [voxen_dep, criterion_dep, jansson_dep, math_dep, threads_dep]
test_deps += cc.find_library('dl', required: false)
test_deps += get_variable('voxen_io_dep', [])

test_program = executable('voxen-tests', test_sources, c_args: test_args, dependencies: test_deps)
test('criterion', test_program, suite: 'criterion', is_parallel: false, timeout: 3600)
