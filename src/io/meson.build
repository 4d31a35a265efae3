io_sources = files(
  'cloud.c',
  'cloud_file.c',
  'field_names.c',
  'file.c',
  'formats/epsg.c',
  'formats/half.c',
  'formats/las.c',
  'formats/las_container.c',
  'formats/las_system.c',
  'formats/laszip.c',
  'formats/laz.c',
  'formats/npy.c',
  'formats/pcd.c',
  'formats/ply.c',
  'formats/ply_header.c',
  'formats/ply_write.c',
  'formats/records.c',
  'formats/rows.c',
  'formats/scan_layout.c',
  'formats/scans.c',
  'formats/table.c',
  'formats/text.c',
  'formats/text_columns.c',
  'formats/text_header.c',
  'formats/wkt.c',
  'formats/words.c',
  'model/common.c',
  'model/graph.c',
  'model/info.c',
  'model/ports.c',
  'model/read.c',
  'model/safetensors.c',
  'model/write.c',
  'picture.c',
  'predict/cells.c',
  'predict/ground.c',
  'predict/memory_estimate.c',
  'predict/outliers.c',
  'predict/preprocess.c',
  'predict/screen.c',
  'predict/segment.c',
  'predict/tiles.c',
  'predict/units.c',
  'support.c',
)

# Where tools/setup puts LASzip if the system has none. A wheel must not look into a checkout.
io_args = is_wheel ? [] : ['-DVOXEN_SETUP_LASZIP="@0@"'.format(meson.project_source_root() / 'build-deps/laszip/lib')]

voxen_io_lib = library(
  'voxen-io',
  io_sources,
  c_args: io_args,
  dependencies: [voxen_dep, jansson_dep, lzf_dep, png_dep, dependency('zlib'), math_dep, cc.find_library('dl', required: false)],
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
