subdir('parsers')
subdir('standins')

test_sources = files(
  '../tools/command/driver.c',
  'engine/layer.c',
  'engine/model.c',
  'engine/test_advice.c',
  'engine/test_attention.c',
  'engine/test_bad_input.c',
  'engine/test_batch_norm.c',
  'engine/test_cards.c',
  'engine/test_context.c',
  'engine/test_conv.c',
  'engine/test_conv_groups.c',
  'engine/test_conv_shapes.c',
  'engine/test_cpu.c',
  'engine/test_cpu_rows.c',
  'engine/test_insert.c',
  'engine/test_kernel_map.c',
  'engine/test_limits.c',
  'engine/test_many_maps.c',
  'engine/test_maps.c',
  'engine/test_quantize.c',
  'engine/test_reports.c',
  'engine/test_smoke.c',
  'engine/test_streams.c',
  'engine/voxels.c',
  'golden/file.c',
  'golden/links.c',
  'golden/replay.c',
  'golden/sources.c',
  'golden/test_golden.c',
  'golden/windows.c',
  'harness/allocator.c',
  'harness/cloud.c',
  'harness/compare.c',
  'harness/files.c',
  'harness/harness.c',
  'harness/heap.c',
  'harness/matrix.c',
  'harness/routes.c',
  'harness/self_test.c',
  'harness/streams.c',
  'io/clouds.c',
  'io/command.c',
  'io/las.c',
  'io/surveys.c',
  'io/test_classes.c',
  'io/test_clouds.c',
  'io/test_command.c',
  'io/test_failures.c',
  'io/test_formats.c',
  'io/test_las.c',
  'io/test_many_files.c',
  'io/test_models.c',
  'io/test_pipeline.c',
  'io/test_raw_data.c',
  'io/test_safety.c',
  'io/test_text.c',
  'io/test_tiles.c',
  'net/graphs.c',
  'net/interpreter.c',
  'net/support.c',
  'net/test_frames.c',
  'net/test_fusions.c',
  'net/test_operators.c',
  'net/test_passes.c',
  'net/test_queue.c',
  'net/test_rows.c',
  'net/test_runner.c',
  'net/test_runs.c',
  'net/test_sites.c',
  'net/test_train.c',
)

if meson.is_cross_build()
  test_sources += files('harness/emulator.c')
endif

test_program = executable(
  'voxen-tests',
  test_sources,
  c_args: '-DTEST_SOURCE="@0@"'.format(meson.project_source_root()),
  dependencies: [voxen_io_dep, criterion_dep, jansson_dep, lzf_dep, math_dep, threads_dep, cc.find_library('dl')],
)
test('criterion', test_program, depends: [voxen_command, example_programs, standins], is_parallel: false, timeout: 3600)

# A sanitized library needs more than the C runtime, and cannot be linked by a plain program.
if get_option('b_sanitize') == 'none' and get_option('default_library') != 'static'
  test(
    'installed',
    find_program('package/installed'),
    args: [meson.project_source_root(), meson.project_build_root()],
    timeout: 300,
  )
  test(
    'released-examples',
    find_program('package/released-examples'),
    args: [meson.project_source_root(), meson.project_build_root(), get_option('python') == '' ? [] : interpreter.full_path()],
    depends: example_programs,
    timeout: 300,
  )
  test('toolkit-search', find_program('package/toolkit-search'), args: meson.project_source_root(), timeout: 300)
endif

test('vendor-search', find_program('package/vendor-search'), args: [find_vendor, vendor_standin])

if get_option('python') != ''
  has_xdist = run_command(interpreter, '-c', 'import xdist', check: false).returncode() == 0
  # Processes take turns on a GPU, so many workers gain nothing there.
  workers = has_xdist ? ['-n', 'auto', '--maxprocesses', '4', '--dist', 'worksteal'] : []
  test(
    'python',
    interpreter,
    args: ['-m', 'pytest', '-q', workers, meson.current_source_dir() / 'python'],
    # Many tests start a new Python, which should not compile the package again, nor spin beside the other workers.
    env: {'PYTHONPATH': python_site.full_path(), 'PYTHONDONTWRITEBYTECODE': '', 'OMP_WAIT_POLICY': 'passive'},
    depends: [python_site, example_programs],
    is_parallel: false,
    timeout: 1800,
  )
endif

if cudart_dep.found()
  test('kernels', find_program('package/kernels'), args: [nvcc.full_path(), voxen_lib], timeout: 900)
endif
