# nvcc runs as a custom command. Meson's own CUDA support would link the shared runtime, and pick
# architectures from the machine that builds.
cuda_version = -1
cudart_dep = dependency('', required: false)

nvcc_names = [get_option('nvcc')]
if get_option('nvcc') == ''
  nvcc_names = ['nvcc']
  foreach variable : ['CUDA_HOME', 'CUDA_PATH']
    folder = run_command('printenv', variable, check: false).stdout().strip()
    nvcc_names += folder == '' ? [] : [folder / 'bin/nvcc']
  endforeach
  nvcc_names += ['/usr/local/cuda/bin/nvcc', '/usr/local/cuda-*/bin/nvcc']
  if has_python
    # pip does not put NVIDIA's compiler on the path.
    packages = run_command(interpreter, '-c', 'import sysconfig; print(sysconfig.get_path("purelib"))', check: true)
    nvcc_names += packages.stdout().strip() / 'nvidia/cu*/bin/nvcc'
  endif
endif

no_cuda_reason = 'it was built with -Dcuda=disabled'
if not get_option('cuda').disabled()
  search = run_command(find_program('find-toolkit'), nvcc_names, check: false)
  findings = search.stdout().strip().split('\n')
  if search.returncode() == 0
    no_cuda_reason = ''
  elif findings != ['']
    no_cuda_reason = '; '.join(findings)
  else
    no_cuda_reason = '@0@ was not found'.format(nvcc_names[0])
  endif
  if no_cuda_reason != '' and get_option('cuda').enabled()
    error('the CUDA back end cannot be built: ' + no_cuda_reason)
  elif no_cuda_reason != ''
    warning('building without the CUDA back end: ' + no_cuda_reason)
  endif
endif

if no_cuda_reason != ''
  no_cuda_reason = no_cuda_reason.replace('\\', '/') # It becomes a C string.
  cuda_summary = 'no CUDA: ' + no_cuda_reason
  engine_sources += files('absent.c')
  subdir_done()
endif

nvcc = find_program(findings[0])
nvcc_release = findings[1]
foreach index : range(4, findings.length())
  message('passing over a compiler: ' + findings[index])
endforeach
cudart_dep = declare_dependency(
  compile_args: findings[2] in ['', '/usr/include'] ? [] : ['-isystem', findings[2]],
  dependencies: [
    cc.find_library('cudart_static', dirs: findings[3]),
    threads_dep,
    cc.find_library('dl'),
    cc.find_library('rt'),
  ],
)

# The architectures that both nvcc and the kernels serve.
oldest_arch = 70
known_archs = []
foreach code : run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  arch = code.substring(3).strip('af')
  known_archs += arch.to_int() >= oldest_arch ? [arch] : []
endforeach

# Machine code for each generation, and PTX that the driver compiles for any later one. Code serves
# the later cards of its generation too, except the Jetsons: Orin is 87, and Thor 110, or 101
# before CUDA 13. Code for 80 would run on 86 and 89, but is not scheduled for their doubled f32 units.
gpu_archs = get_option('gpu_archs')
if gpu_archs.length() == 0
  if host_machine.cpu_family() == 'aarch64'
    wanted_archs = ['75', '80', '87', '90a', '100', '101', '110', '120', '121']
  else
    wanted_archs = ['70', '75', '80', '86', '90a', '100', '120']
  endif
  foreach arch : wanted_archs
    gpu_archs += arch.strip('a') in known_archs ? [arch] : []
  endforeach
  if not get_option('every_card')
    cards = run_command('sh', '-c', 'nvidia-smi --query-gpu=compute_cap --format=csv,noheader', check: false)
    own_archs = []
    foreach capability : cards.returncode() == 0 ? cards.stdout().split() : []
      best = []
      foreach arch : gpu_archs
        version = '@0@.@1@'.format(arch.strip('a').to_int() / 10, arch.strip('a').to_int() % 10)
        serves_later_cards = arch not in ['87', '101', '110'] and version.split('.')[0] == capability.split('.')[0]
        if capability.version_compare((serves_later_cards ? '>=' : '==') + version)
          best = [arch]
        endif
      endforeach
      own_archs += best.length() == 0 or best[0] in own_archs ? [] : best
    endforeach
    gpu_archs = own_archs
  endif
  gpu_archs += 'ptx80'
endif
foreach arch : gpu_archs
  if arch.strip('ptxaf') not in known_archs
    error('CUDA @0@ cannot compile for @1@: Voxen needs sm_@2@ or later, and this nvcc knows @3@'.format(
      nvcc_release, arch, oldest_arch, ', '.join(known_archs)))
  endif
endforeach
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
# These report unused variables inside templates even where a pragma has excused them.
if nvcc_release.version_compare('<12.9')
  nvcc_args += '-diag-suppress=177'
endif
if get_option('debug')
  nvcc_args += ['-g', '-lineinfo']
endif
# These have the instructions of another. If that is built too they share its PTX, so only ptxas runs for them.
same_instructions = {'86': '80', '87': '80', '121': '120'}
foreach arch : gpu_archs
  if arch.startswith('ptx')
    nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(arch.substring(3))
  else
    source_arch = same_instructions.get(arch, arch)
    is_shared = source_arch in gpu_archs or 'ptx' + source_arch in gpu_archs
    nvcc_args += '-gencode=arch=compute_@0@,code=sm_@1@'.format(is_shared ? source_arch : arch, arch)
  endif
endforeach

kernel_sources = []
foreach family : ['attention', 'coords', 'gather', 'pair', 'rows', 'runtime', 'tables', 'vendor']
  subdir(family)
endforeach
compile_kernels = get_option('werror') ? [find_program('compile'), nvcc] : [nvcc]
foreach source : kernel_sources
  # Files of different families share names.
  name = '@0@_@1@'.format(fs.name(fs.parent(source)), fs.name(source))
  engine_sources += custom_target(
    input: source,
    output: name + '.o',
    depfile: name + '.d',
    command: [compile_kernels, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

engine_args += '-DVOXEN_GPU_ARCHS="@0@"'.format(', '.join(gpu_archs))
engine_args += '-DVOXEN_KNOWN_ARCHS=' + ','.join(known_archs)
engine_deps += [cudart_dep, cc.find_library('stdc++')]
