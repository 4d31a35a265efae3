command_sources = files(
  'cli.c',
  'main.c',
  'options.c',
)

# Segmentation

# Benchmarks
