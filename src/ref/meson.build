engine_sources += files(
  'activation.c',
  'coords.c',
  'gemm.c',
  'norm.c',
  'ref.c',
  'row_norm.c',
  'rows.c',
  'segments.c',
  'sites.c',
  'train.c',
)
