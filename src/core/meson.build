engine_sources += files(
  'check.c',
  'context.c',
  'dtype.c',
  'host_joint_norm.c',
  'host_runtime.c',
  'matrix.c',
  'memory.c',
  'status.c',
  'testing.c',
)
