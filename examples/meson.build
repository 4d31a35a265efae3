with_cuda = cudart_dep.found() ? ['-DWITH_CUDA'] : []
example_programs = [
  executable('classifier', 'classifier.c', dependencies: [voxen_dep, math_dep]),
  executable('convolution', 'convolution.c', dependencies: voxen_dep),
  executable('training_loop', 'training_loop.c', c_args: with_cuda, dependencies: [voxen_dep, cudart_dep]),
]
if has_io
  example_programs += executable('detect', 'deploy/detect.c', c_args: with_cuda, dependencies: [voxen_io_dep, cudart_dep])
  example_programs += executable('label', 'deploy/label.c', dependencies: voxen_io_dep)
  example_programs += executable('sensor', 'deploy/sensor.c', dependencies: voxen_io_dep)
endif
