# nvcc runs as a custom command. Meson's own CUDA support would link the shared runtime, and pick
# architectures from the machine that builds.
nvcc_names = get_option('nvcc') == '' ? ['nvcc', '/usr/local/cuda/bin/nvcc'] : [get_option('nvcc')]
nvcc = find_program(nvcc_names, required: get_option('cuda'))
cuda_summary = 'no CUDA'
cuda_version = -1
cudart_dep = dependency('', required: false)

if nvcc.found()
  nvcc_release = run_command(nvcc, '--version', check: true).stdout()
  nvcc_release = nvcc_release.split('release ')[1].split(',')[0]
  cuda_root = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
  cuda_roots = [cuda_root, cuda_root / 'targets' / host_machine.cpu_family() + '-linux']
  cuda_include_args = []
  cuda_library_dirs = []
  foreach root : cuda_roots
    if root != '/usr' and fs.exists(root / 'include/cuda_runtime_api.h')
      cuda_include_args = ['-isystem', root / 'include']
    endif
    cuda_library_dirs += [root / 'lib64', root / 'lib']
  endforeach
  if nvcc_release.version_compare('>=12.1')
    cudart = cc.find_library('cudart_static', dirs: cuda_library_dirs, required: get_option('cuda'))
    if cudart.found()
      cudart_dep = declare_dependency(
        compile_args: cuda_include_args,
        dependencies: [cudart, threads_dep, cc.find_library('dl'), cc.find_library('rt')],
      )
    endif
  elif get_option('cuda').enabled()
    error('the CUDA back end needs nvcc 12.1 or later, but this is ' + nvcc_release)
  endif
endif

if not cudart_dep.found()
  engine_sources += files('absent.c')
  subdir_done()
endif

# Machine code for each generation, and PTX that the driver compiles for any later one.
gpu_archs = get_option('gpu_archs')
if gpu_archs.length() == 0
  known_archs = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  foreach arch : ['70', '75', '80', '90a', '100', '120']
    if known_archs.contains('sm_' + arch.strip('a'))
      gpu_archs += arch
    endif
  endforeach
  gpu_archs += 'ptx80'
endif
cuda_summary = 'CUDA @0@, code for @1@'.format(nvcc_release, ', '.join(gpu_archs))

cuda_version = 1000 * nvcc_release.split('.')[0].to_int() + 10 * nvcc_release.split('.')[1].to_int()

nvcc_args = [
  '-std=c++17',
  '-O3',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fvisibility-inlines-hidden,-Wall,-Wextra',
  '-Xfatbin=-compress-all',
  '-Wno-deprecated-gpu-targets',
  '-DTHRUST_CUB_WRAPPED_NAMESPACE=voxen_cccl',
  '-I' + meson.project_source_root() / 'include',
  '-I' + meson.project_source_root() / 'src',
]
if get_option('werror')
  nvcc_args += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
if get_option('debug')
  nvcc_args += ['-g', '-lineinfo']
endif
foreach arch : gpu_archs
  if arch.startswith('ptx')
    nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(arch.substring(3))
  else
    nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endif
endforeach

kernel_sources = []
foreach family : ['coords', 'gather', 'pair', 'rows', 'runtime', 'tables', 'vendor']
  subdir(family)
endforeach
compile_kernels = find_program('compile')
foreach source : kernel_sources
  # Files of different families share names.
  name = '@0@_@1@'.format(fs.name(fs.parent(source)), fs.name(source))
  engine_sources += custom_target(
    input: source,
    output: name + '.o',
    depfile: name + '.d',
    command: [compile_kernels, nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

engine_args += '-DVOXEN_GPU_ARCHS="@0@"'.format(', '.join(gpu_archs))
engine_deps += [cudart_dep, cc.find_library('stdc++')]
