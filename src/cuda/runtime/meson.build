engine_sources += files('device.c', 'open.c', 'runtime.c')
kernel_sources += files('probes.cu')
