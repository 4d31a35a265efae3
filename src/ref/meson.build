engine_sources += files(
  'activation.c',
  'attention.c',
  'coords.c',
  'curves.c',
  'gemm.c',
  'norm.c',
  'ref.c',
  'row_norm.c',
  'rows.c',
  'segments.c',
  'sites.c',
  'train.c',
)
