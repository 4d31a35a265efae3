kernel_sources += files('index.cu', 'insert.cu', 'sites.cu', 'thrust.cu')
other_cub_source = files('other_cub.cu') # Built by tests/standins.
