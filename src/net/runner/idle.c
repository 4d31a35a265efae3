#include "net/runner/idle.h"

#include "core/context.h"
#include "core/dtype.h"
#include "core/memory.h"

static voxen_status take(voxen_context *ctx, size_t bytes)
{
    return voxen_scratch(ctx, bytes, "a probe") ? VOXEN_OK : VOXEN_ERR_MEMORY;
}

static voxen_status gather_gemm(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *in,
                                const voxen_table *table, const voxen_packed *packed,
                                const voxen_epilogue *epilogue)
{
    (void)table, (void)epilogue;
    const voxen_gemm_shape shape = voxen_gather_shape(out, in, packed);
    return take(ctx, ctx->primitives->gather_gemm_scratch(ctx, &shape));
}

/* The CPU copies the inputs and the result into a wide type, and the reference keeps two doubles.
 */
static voxen_status attend(voxen_context *ctx, const voxen_attention_job *job)
{
    const size_t size = ctx->backend == VOXEN_BACKEND_CPU
                            ? voxen_dtype_size(voxen_wide_dtype(job->out->dtype))
                            : 2 * sizeof(double);
    for (int i = 0; i <= VOXEN_ATTENTION_INPUTS; i++)
        VOXEN_TRY(take(ctx, (size_t)(job->out->rows * job->out->cols) * size));
    return VOXEN_OK;
}

voxen_primitives voxen_idle_primitives(const voxen_primitives *real)
{
    voxen_primitives idle = *real;
    idle.gather_gemm = gather_gemm;
    idle.attend = attend;
    return idle;
}
