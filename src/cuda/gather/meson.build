engine_sources += files('gather.c')
kernel_sources += files(
  'mma.cu',
  'pack.cu',
  'plain.cu',
  'register.cu',
  'wgmma.cu',
  'wgmma_f32.cu',
)
