engine_sources += files('attention.c')
kernel_sources += files('backward.cu', 'forward.cu', 'heads.cu', 'plain.cu')
