io_sources = files(
  'cloud.c',
  'file.c',
  'formats.c',
  'kitti.c',
  'model_graph.c',
  'model_info.c',
  'model_read.c',
  'model_support.c',
  'model_write.c',
  'picture.c',
  'ply_header.c',
  'ply_read.c',
  'ply_write.c',
  'preprocess.c',
  'safetensors.c',
  'segment.c',
  'support.c',
)

voxen_io_lib = library(
  'voxen-io',
  io_sources,
  dependencies: [voxen_dep, jansson_dep, png_dep, dependency('zlib'), math_dep],
  link_args: export_args,
  link_depends: export_map,
  gnu_symbol_visibility: 'hidden',
  install: true,
  kwargs: library_placement,
)
voxen_io_dep = declare_dependency(link_with: voxen_io_lib, dependencies: voxen_dep)
if not is_wheel
  pkgconfig.generate(
    voxen_io_lib,
    description: 'Point-cloud files, model files and pictures for Voxen',
    requires: voxen_lib,
  )
endif
