# Libraries and programs with which tests provoke the failures of docs/troubleshooting.md.
vendor_standin = shared_module('vendor', 'vendor.c')
standins = [shared_module('old_driver', 'driver.c'), vendor_standin]
find_vendor = executable(
  'find_vendor',
  'find_vendor.c',
  '../../src/cuda/vendor/library.c',
  include_directories: engine_include,
  dependencies: cc.find_library('dl'),
)
if cudart_dep.found()
  other_cub_object = custom_target(
    input: other_cub_source,
    output: 'other_cub.cu.o',
    command: [
      nvcc, '-std=c++17', '-Xcompiler=-fPIC', '-Wno-deprecated-gpu-targets',
      get_option('werror') ? '-Werror=all-warnings' : [],
      '-gencode=arch=compute_75,code=compute_75', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  standins += [
    shared_module('other_cub', other_cub_object, dependencies: [cudart_dep, cc.find_library('stdc++')]),
    executable('load_both', 'load_both.c', include_directories: public_include, dependencies: cc.find_library('dl')),
  ]
endif
