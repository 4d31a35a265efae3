kernel_sources += files(
  'activation.cu',
  'columns.cu',
  'joint_norm.cu',
  'layer_norm.cu',
  'list_facts.cu',
  'list_reduce.cu',
  'list_sort.cu',
  'loss.cu',
  'optimizer.cu',
  'pad.cu',
  'row_norm.cu',
  'rows.cu',
)
