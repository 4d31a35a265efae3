# Only Clang has libFuzzer. With other compilers the target is compiled, for the linters, but not linked.
if not get_option('c_args').contains('-fsanitize=fuzzer-no-link')
  static_library('parser_target', 'target.c', c_args: '-DENDING=".ply"', dependencies: voxen_dep)
  subdir_done()
endif

foreach name : ['bin', 'csv', 'las', 'laz', 'npy', 'pcd', 'ply', 'pts', 'safetensors']
  executable(
    name,
    'target.c',
    c_args: '-DENDING=".@0@"'.format(name),
    link_args: '-fsanitize=fuzzer',
    dependencies: voxen_io_dep,
  )
endforeach
