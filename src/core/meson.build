engine_sources += files(
  'box_tree.c',
  'check.c',
  'context.c',
  'dtype.c',
  'host_joint_norm.c',
  'host_runtime.c',
  'indices.c',
  'matrix.c',
  'memory.c',
  'status.c',
  'testing.c',
)
