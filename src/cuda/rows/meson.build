kernel_sources += files(
  'activation.cu',
  'columns.cu',
  'list_facts.cu',
  'list_reduce.cu',
  'loss.cu',
  'optimizer.cu',
  'pad.cu',
  'rows.cu',
)
