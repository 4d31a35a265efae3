/* Segments: their lists, their reductions and the adjoints of those. */
#include "cpu/cpu.h"

#include <string.h>

/* A counting sort. Filling each segment from its end leaves `starts` at the beginnings. */
voxen_status voxen_cpu_build_segments(voxen_context *ctx, const voxen_segments *segments)
{
    (void)ctx;
    int32_t *starts = segments->starts;
    memset(starts, 0, (size_t)(segments->count + 1) * sizeof *starts);
    for (int64_t row = 0; row < segments->size; row++)
        starts[segments->owner[row]]++;
    for (int64_t segment = 0; segment < segments->count; segment++)
        starts[segment + 1] += starts[segment];
    for (int64_t row = segments->size - 1; row >= 0; row--)
        segments->members[--starts[segments->owner[row]]] = (int32_t)row;
    return VOXEN_OK;
}

typedef struct segment_job {
    void (*kernel)(const voxen_matrix *out, const voxen_matrix *in, const voxen_segments *segments,
                   voxen_reduction reduction, voxen_span rows);
    const voxen_matrix *out;
    const voxen_matrix *in;
    const voxen_segments *segments;
    voxen_reduction reduction;
} segment_job;

static void segment_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const segment_job *job = argument;
    job->kernel(job->out, job->in, job->segments, job->reduction, rows);
}

voxen_status voxen_cpu_segment_reduce(voxen_context *ctx, const voxen_matrix *out,
                                      const voxen_matrix *in, const voxen_segments *segments,
                                      voxen_reduction reduction)
{
    /* A segment can hold millions of rows, too many for a running sum in the features' own type. */
    const voxen_dtype sums = in->dtype == VOXEN_F32 ? VOXEN_F64 : in->dtype;
    const segment_job job = {voxen_cpu_kernels_for(ctx, sums)->segment_reduce, out, in, segments,
                             reduction};
    const int64_t rows_read = 1 + segments->size / segments->count;
    voxen_cpu_run_chunks(ctx, segment_chunk, &job, segments->count, rows_read * out->cols);
    return VOXEN_OK;
}

voxen_status voxen_cpu_segment_spread(voxen_context *ctx, const voxen_matrix *out,
                                      const voxen_matrix *in, const voxen_segments *segments,
                                      voxen_reduction reduction)
{
    const segment_job job = {voxen_cpu_kernels_for(ctx, in->dtype)->segment_spread, out, in,
                             segments, reduction};
    voxen_cpu_run_chunks(ctx, segment_chunk, &job, segments->size, out->cols);
    return VOXEN_OK;
}
