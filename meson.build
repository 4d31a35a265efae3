project(
  'voxen',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cc = meson.get_compiler('c')
fs = import('fs')
pkgconfig = import('pkgconfig')

# Contraction stays off so that a result does not depend on the compiler's choice of FMAs.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-ffp-contract=off',
  '-fno-math-errno',
  '-Wshadow',
  '-Wvla',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  language: 'c',
)

public_include = include_directories('include')
math_dep = cc.find_library('m', required: false)
threads_dep = dependency('threads')
export_map = files('src/exports.map')
export_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'src/exports.map']

# A wheel has the libraries and the command inside its package, and no headers.
is_wheel = get_option('wheel')
if is_wheel
  python = import('python').find_installation(pure: false)
  package_dir = python.get_install_dir() / 'voxen'
  library_placement = {'install_dir': package_dir, 'install_rpath': '$ORIGIN'}
  command_placement = library_placement
  # Unlike a RUNPATH, an RPATH serves the bundled libraries' own needs too.
  add_project_link_arguments('-Wl,--disable-new-dtags', '-Wl,-rpath,$ORIGIN', language: 'c')
else
  library_placement = {'version': meson.project_version(), 'soversion': '0', 'install_rpath': '$ORIGIN'}
  command_placement = {'install_rpath': '$ORIGIN/..' / get_option('libdir')}
endif

has_python = is_wheel or get_option('python') != ''
if has_python
  interpreter = is_wheel ? python : find_program(get_option('python'))
endif

subdir('src')

jansson_dep = dependency('jansson', required: get_option('io'))
lzf_dep = dependency('liblzf', required: get_option('io'), include_type: 'system')
png_dep = dependency('libpng', required: get_option('io'))
stb_dep = dependency('stb', required: get_option('io'), include_type: 'system')
missing_packages = []
foreach package, found : {'libjansson-dev': jansson_dep, 'liblzf-dev': lzf_dep, 'libpng-dev': png_dep, 'libstb-dev': stb_dep}
  missing_packages += found.found() ? [] : [package]
endforeach
has_io = missing_packages.length() == 0
if has_io
  subdir('src/io')
  subdir('tools')
  # Defined here so that the command lands at the top of the build folder.
  voxen_command = executable(
    'voxen',
    command_sources,
    include_directories: include_directories('tools'),
    dependencies: [
      voxen_io_dep,
      jansson_dep,
      stb_dep.partial_dependency(compile_args: true, includes: true), # Only its font, a header.
      math_dep,
      threads_dep,
      cc.find_library('dl', required: false),
    ],
    install: true,
    kwargs: command_placement,
  )
elif not get_option('io').disabled()
  left_out = 'Voxen is being built without the voxen command and without model and cloud files (@0@). For those, install pkg-config @1@ (Debian\'s names) and build again.'.format(
    is_wheel ? 'voxen.segment, voxen.export and voxen.load' : 'libvoxen-io', ' '.join(missing_packages))
  warning(left_out)
  if is_wheel
    # pip hides the output of a build that succeeds.
    run_command('sh', '-c', 'printf "\\nWARNING: %s\\n" "$0" >/dev/tty', left_out, check: false)
  endif
endif

if has_python
  subdir('python')
endif
if is_wheel
  subdir_done()
endif

subdir('examples')

tests_option = get_option('tests').require(has_io, error_message: 'the tests need the io option')
criterion_dep = dependency('criterion', required: tests_option)
if criterion_dep.found()
  subdir('tests')
endif

install_subdir('include/voxen', install_dir: get_option('includedir'))
summary({'CUDA': cuda_summary, 'command and file formats': has_io, 'tests': criterion_dep.found()},
        bool_yn: true)
