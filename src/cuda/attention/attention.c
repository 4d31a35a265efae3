/* The choice of attention's route, and the copies that it needs. */
#include "cuda/attention/attention.h"

#include "core/dtype.h"
#include "cuda/primitives.h"
#include "cuda/runtime/choice.h"

static bool takes_mma(const voxen_context *ctx, const voxen_head_job *job)
{
    return voxen_dtype_size(job->out.dtype) == 2 && job->pitch <= VOXEN_WIDEST_MMA_HEAD &&
           voxen_has_generation(voxen_cuda(ctx)->card.code, VOXEN_FROM_AMPERE) &&
           !ctx->forced[VOXEN_ROUTE_ATTENTION_PLAIN];
}

static bool is_rotated(const voxen_attention_job *job, int input)
{
    return job->rotation.positions.cols > 0 && input != VOXEN_VALUES;
}

/* `ready` comes with the type and the columns that the kernels need. */
static voxen_status make_ready(voxen_context *ctx, voxen_matrix *ready, const voxen_matrix *given,
                               const voxen_attention_job *job, bool rotates)
{
    if (!rotates && ready->dtype == given->dtype && ready->cols == given->cols &&
        voxen_cuda_in_vectors(given) && given->stride <= UINT32_MAX) {
        *ready = *given;
        return VOXEN_OK;
    }
    VOXEN_TRY(voxen_scratch_matrix(ctx, ready, given->rows, ready->cols, ready->dtype, "heads"));
    return voxen_copy_heads(ctx, ready, given, job, rotates);
}

static bool is_in_pairs(const voxen_matrix *matrix)
{
    return (uintptr_t)matrix->data % sizeof(uint32_t) == 0 && matrix->stride % 2 == 0;
}

static voxen_status differentiate(voxen_context *ctx, voxen_head_job *own,
                                  const voxen_attention_job *job, bool on_mma)
{
    const voxen_matrix *log_sums = &own->log_sums;
    voxen_matrix notes;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &notes, log_sums->rows, 2 * log_sums->cols, log_sums->dtype,
                                   "attention's gradient"));
    own->query_notes = notes.data;
    own->grad_out = own->inputs[VOXEN_QUERIES];
    VOXEN_TRY(make_ready(ctx, &own->grad_out, job->grad_out, job, false));
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++) {
        voxen_matrix *gradient = &own->gradients[i];
        *gradient = job->gradients[i];
        if (is_rotated(job, i))
            VOXEN_TRY(voxen_scratch_matrix(ctx, gradient, gradient->rows, gradient->cols,
                                           own->grad_out.dtype, "heads"));
        own->in_pairs &= is_in_pairs(gradient);
    }
    VOXEN_TRY((on_mma ? voxen_differentiate_on_mma : voxen_attend_plainly)(ctx, own));
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        if (is_rotated(job, i))
            VOXEN_TRY(voxen_copy_heads(ctx, &job->gradients[i], &own->gradients[i], job, -1));
    return VOXEN_OK;
}

voxen_status voxen_cuda_attend(voxen_context *ctx, const voxen_attention_job *job)
{
    voxen_head_job own = {.out = *job->out,
                          .heads = job->heads,
                          .width = (int32_t)(job->out->cols / job->heads),
                          .pitch = VOXEN_NARROWEST_HEAD,
                          .scale = job->scale,
                          .patches = job->patches};
    while (own.pitch < own.width)
        own.pitch *= 2;
    own.in_pairs = own.width % 2 == 0 && is_in_pairs(job->out);
    if (job->log_sums)
        own.log_sums = *job->log_sums;
    const bool on_mma = takes_mma(ctx, &own);
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++) {
        own.inputs[i].cols = (int64_t)own.heads * own.pitch;
        own.inputs[i].dtype = on_mma ? own.out.dtype : voxen_wide_dtype(own.out.dtype);
        VOXEN_TRY(make_ready(ctx, &own.inputs[i], &job->inputs[i], job, is_rotated(job, i)));
    }
    voxen_count_route(ctx, on_mma ? VOXEN_ROUTE_ATTENTION_MMA : VOXEN_ROUTE_ATTENTION_PLAIN);
    if (job->grad_out)
        return differentiate(ctx, &own, job, on_mma);
    return (on_mma ? voxen_attend_on_mma : voxen_attend_plainly)(ctx, &own);
}
