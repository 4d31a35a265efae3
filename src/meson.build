engine_include = [public_include, include_directories('.')]
engine_args = ['-DVOXEN_VERSION="@0@"'.format(meson.project_version())]
engine_sources = []
engine_parts = [] # Static libraries that need compiler flags of their own.
engine_deps = [math_dep, threads_dep]

subdir('core')
subdir('coords')
subdir('ops')
subdir('ref')
subdir('cpu')
subdir('cuda')
subdir('net')

build_facts = configuration_data()
build_facts.set_quoted('VOXEN_BUILD', cuda_summary)
build_facts.set_quoted('VOXEN_NO_CUDA_REASON', no_cuda_reason)
configure_file(output: 'build_facts.h', configuration: build_facts)

voxen_lib = library(
  'voxen',
  engine_sources,
  c_args: engine_args,
  include_directories: engine_include,
  dependencies: engine_deps,
  link_whole: engine_parts,
  link_args: export_args,
  link_depends: export_map,
  gnu_symbol_visibility: 'hidden',
  install: true,
  kwargs: library_placement,
)
voxen_dep = declare_dependency(link_with: voxen_lib, include_directories: public_include)
if not is_wheel
  pkgconfig.generate(voxen_lib, description: 'Sparse tensor engine for point-cloud networks')
  subdir('cmake')
endif
