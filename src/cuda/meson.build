cuda_summary = 'no'
engine_sources += files('absent.c')
