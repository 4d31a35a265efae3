cuda_summary = 'no'
