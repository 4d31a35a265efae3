engine_sources += files(
  'attention.c',
  'columns.c',
  'cores.c',
  'cpu.c',
  'curves.c',
  'frames.c',
  'depthwise.c',
  'gather_gemm.c',
  'index.c',
  'pack.c',
  'pair_gemm.c',
  'products.c',
  'rows.c',
  'searches.c',
  'segments.c',
  'sets.c',
  'sites.c',
  'tables.c',
  'train.c',
  'workers.c',
)

# kernels.c is compiled once per instruction set and precision. cpu.c picks among them at run time.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2_args = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets += {
    'avx2': avx2_args + ['-DKERNELS_AVX2'],
    'avx512': avx2_args + ['-mavx512f', '-mavx512bw', '-mavx512vl', '-DKERNELS_AVX512'],
  }
  engine_args += '-DVOXEN_CPU_X86'
elif host_machine.cpu_family() == 'aarch64'
  # GCC's first scheduling pass loads a whole column of the left factor at once, and so spills sums.
  instruction_sets += {'neon': cc.get_supported_arguments('-fno-schedule-insns') + ['-DKERNELS_NEON']}
  engine_args += '-DVOXEN_CPU_ARM'
endif

foreach instruction_set, set_args : instruction_sets
  foreach bits : ['32', '64']
    table = 'voxen_cpu_@0@_f@1@'.format(instruction_set, bits)
    engine_parts += static_library(
      table,
      'kernels/kernels.c',
      c_args: set_args + ['-DKERNELS_TABLE=' + table, '-DKERNELS_BITS=' + bits],
      include_directories: engine_include,
      gnu_symbol_visibility: 'hidden',
      pic: true,
    )
  endforeach
endforeach
