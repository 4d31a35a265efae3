engine_sources += files('pair.c')
kernel_sources += files(
  'f32_parts.cu',
  'mma.cu',
  'plain.cu',
  'sum.cu',
  'wgmma.cu',
)
