engine_sources += files(
  'aside.c',
  'card.c',
  'choice.c',
  'confine.c',
  'device.c',
  'open.c',
  'runtime.c',
)
kernel_sources += files('probes.cu')
