kernel_sources += files('curves.cu', 'frames.cu', 'index.cu', 'insert.cu', 'padding.cu', 'searches.cu', 'sites.cu', 'thrust.cu')
other_cub_source = files('other_cub.cu') # Built by tests/standins.
