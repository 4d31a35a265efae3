engine_sources += files('gather.c', 'fused.c')
kernel_sources += files(
  'wgmma.cu',
  'mma.cu',
  'mma_f32.cu',
  'scalar.cu',
  'before_ampere.cu',
  'depthwise.cu',
  'branch.cu',
  'mlp.cu',
  'pack.cu',
  'plain.cu',
  'register.cu',
  'resident.cu',
  'wgmma_f32.cu',
)
