engine_sources += files('layout.c', 'plan.c', 'stencil.c')
kernel_sources += files('build.cu', 'pair_lists.cu', 'parents.cu')
