engine_sources += files('pair.c')
kernel_sources += files(
  'before_ampere.cu',
  'depthwise.cu',
  'f32_parts.cu',
  'mma.cu',
  'mma_f32.cu',
  'plain.cu',
  'scalar.cu',
  'sum.cu',
  'wgmma.cu',
)
