# The extension is a plain module with a fixed name: Meson knows the limited API only from 1.3 on.
python_include = run_command(
  interpreter, '-c', 'import sysconfig; print(sysconfig.get_path("include"))', check: true,
).stdout().strip()
if not fs.exists(python_include / 'Python.h')
  error('Python.h is missing from @0@: install python3-dev'.format(python_include))
endif

# Free-threaded Python cannot load the limited API's modules, so there they serve one release.
free_threaded_suffix = run_command(
  interpreter, '-c',
  'from sysconfig import get_config_var as get; print(get("EXT_SUFFIX") if get("Py_GIL_DISABLED") else "")',
  check: true,
).stdout().strip()
is_limited = free_threaded_suffix == ''
if is_wheel and not is_limited and get_option('python.allow_limited_api')
  error('for free-threaded Python, give pip -Csetup-args=-Dpython.allow_limited_api=false')
endif

shared_sources = files('extension/arguments.c', 'extension/context.c', 'extension/handles.c', 'extension/tensors.c')
modules = {
  '_engine': [voxen_dep, files(
    'extension/attention.c',
    'extension/maps.c',
    'extension/module.c',
    'extension/networks.c',
    'extension/operators.c',
    'extension/runs.c',
    'extension/search.c',
    'extension/watch.c',
  )],
}
# A module of its own, so that the layers load without the file formats' libraries.
if has_io
  modules += {'_files': [voxen_io_dep, files('extension/model_files.c')]}
endif

extensions = []
foreach name, parts : modules
  extensions += shared_module(
    name,
    shared_sources + parts[1],
    name_prefix: '',
    name_suffix: is_limited ? 'abi3.so' : free_threaded_suffix.substring(1),
    c_args: [
      is_limited ? '-DPy_LIMITED_API=0x030A0000' : [],
      '-DVOXEN_CUDA_VERSION=@0@'.format(cuda_version),
      '-isystem' + python_include,
    ],
    dependencies: [parts[0], threads_dep],
    gnu_symbol_visibility: 'hidden',
    install: is_wheel,
    kwargs: is_wheel ? library_placement : {
      'build_rpath': '@0@/src:@0@/src/io'.format(meson.project_build_root()),
    },
  )
endforeach

if not is_wheel
  # build/python/site holds links to the package's parts. Put it on PYTHONPATH.
  python_site = custom_target(
    output: 'site',
    command: [find_program('link-site'), '@OUTPUT@', extensions, has_io ? voxen_command : []],
    build_always_stale: true,
    build_by_default: true,
  )
  subdir_done()
endif

install_subdir('voxen', install_dir: python.get_install_dir(), exclude_directories: [
  '__pycache__',
  '_aliases/__pycache__',
  '_aliases/MinkowskiEngine/__pycache__',
  '_aliases/MinkowskiEngineBackend/__pycache__',
  '_aliases/flex_gemm/__pycache__',
  '_aliases/spconv/__pycache__',
  '_aliases/torchsparse/__pycache__',
  '_core/__pycache__',
  '_deploy/__pycache__',
  '_graph/__pycache__',
  'flash_attn/__pycache__',
  'flex_gemm/__pycache__',
  'flex_gemm/ops/__pycache__',
  'minkowski/__pycache__',
  'minkowski/modules/__pycache__',
  'minkowski/utils/__pycache__',
  'models/__pycache__',
  'ops/__pycache__',
  'pointops/__pycache__',
  'spconv/__pycache__',
  'torch_cluster/__pycache__',
  'torch_scatter/__pycache__',
  'torchsparse/__pycache__',
  'torchsparse/nn/__pycache__',
])
install_data('voxen-aliases.pth', install_dir: python.get_install_dir())

# LASzip is opened by name when a LAZ file is met, so no tool sees that a wheel needs it.
laszip = meson.project_source_root() / get_option('wheel_laszip')
if has_io and fs.exists(laszip)
  install_data(laszip, install_dir: package_dir)
endif
if get_option('wheel_licences') != ''
  install_subdir(get_option('wheel_licences'), install_dir: package_dir / 'licences', strip_directory: true)
endif
