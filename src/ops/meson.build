engine_sources += files('conv.c', 'conv_passes.c', 'quantize.c', 'weights.c')
