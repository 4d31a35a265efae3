engine_sources += files(
  'insert.c',
  'kernel_map.c',
  'manager.c',
  'map.c',
  'point_map.c',
  'streams.c',
  'stride.c',
  'tables.c',
  'window.c',
)
