engine_sources += files(
  'batch_norm.c',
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
