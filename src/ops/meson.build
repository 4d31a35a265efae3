engine_sources += files(
  'broadcast.c',
  'channelwise.c',
  'conv.c',
  'conv_passes.c',
  'instance_norm.c',
  'pool.c',
  'quantize.c',
  'reduce.c',
  'weights.c',
)
