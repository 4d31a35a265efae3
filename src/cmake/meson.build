cmake_folder = get_option('libdir') / 'cmake/Voxen'
configure_file(
  input: 'VoxenConfig.cmake.in',
  output: 'VoxenConfig.cmake',
  format: 'cmake@',
  configuration: {
    'LIBDIR': get_option('prefix') / get_option('libdir'),
    'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  },
  install_dir: cmake_folder,
)
configure_file(
  input: 'VoxenConfigVersion.cmake.in',
  output: 'VoxenConfigVersion.cmake',
  format: 'cmake@',
  configuration: {'VERSION': meson.project_version()},
  install_dir: cmake_folder,
)
