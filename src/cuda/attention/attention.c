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

static bool starts_on_vectors(const voxen_matrix *matrix)
{
    const size_t pitch = (size_t)matrix->stride * voxen_dtype_size(matrix->dtype);
    return ((uintptr_t)matrix->data | pitch) % 16 == 0 && matrix->stride <= UINT32_MAX;
}

/* Heads of 18 touch exactly three vectors each. Values need no zeros around them, since the
 * results of the other columns are dropped. */
static bool can_read_values_unpadded(const voxen_head_job *own, const voxen_attention_job *job)
{
    return !job->grad_out && own->width == 18 && starts_on_vectors(&job->inputs[VOXEN_VALUES]);
}

/* Gives `own` the inputs, and `grad_out` if there is one, as the kernels need them. */
static voxen_status make_ready(voxen_context *ctx, voxen_head_job *own,
                               const voxen_attention_job *job, voxen_dtype dtype)
{
    const int64_t cols = (int64_t)own->heads * own->pitch;
    voxen_head_copy copies[VOXEN_MOST_HEAD_COPIES];
    int count = 0;
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS + (job->grad_out != NULL); i++) {
        const bool is_input = i < VOXEN_ATTENTION_INPUTS, rotates = is_input && is_rotated(job, i);
        const voxen_matrix *given = is_input ? &job->inputs[i] : job->grad_out;
        voxen_matrix *ready = is_input ? &own->inputs[i] : &own->grad_out;
        *ready = *given;
        if ((i == VOXEN_VALUES && own->value_pitch != own->pitch) ||
            (!rotates && given->dtype == dtype && given->cols == cols && starts_on_vectors(given)))
            continue;
        VOXEN_TRY(voxen_scratch_matrix(ctx, ready, given->rows, cols, dtype, "heads"));
        copies[count++] = (voxen_head_copy){ready, given, rotates};
    }
    return count > 0 ? voxen_copy_heads(ctx, copies, count, job) : VOXEN_OK;
}

static voxen_status differentiate(voxen_context *ctx, voxen_head_job *own,
                                  const voxen_attention_job *job, bool on_mma)
{
    const voxen_matrix *log_sums = &own->log_sums;
    voxen_matrix notes;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &notes, log_sums->rows, 2 * log_sums->cols, log_sums->dtype,
                                   "attention's gradient"));
    own->query_notes = notes.data;
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++) {
        voxen_matrix *gradient = &own->gradients[i];
        *gradient = job->gradients[i];
        if (is_rotated(job, i))
            VOXEN_TRY(voxen_scratch_matrix(ctx, gradient, gradient->rows, gradient->cols,
                                           own->grad_out.dtype, "heads"));
        own->in_pairs &= voxen_is_in_pairs(gradient, own->heads);
    }
    VOXEN_TRY((on_mma ? voxen_differentiate_on_mma : voxen_attend_plainly)(ctx, own));
    const voxen_head_copy copies[] = {
        {&job->gradients[VOXEN_QUERIES], &own->gradients[VOXEN_QUERIES], -1},
        {&job->gradients[VOXEN_KEYS], &own->gradients[VOXEN_KEYS], -1}};
    return is_rotated(job, VOXEN_QUERIES) ? voxen_copy_heads(ctx, copies, 2, job) : VOXEN_OK;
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
    own.in_pairs = voxen_is_in_pairs(job->out, own.heads);
    if (job->log_sums)
        own.log_sums = *job->log_sums;
    const bool on_mma = takes_mma(ctx, &own);
    if (on_mma && own.pitch == 32 && own.width <= 24)
        own.pitch = 24;
    own.value_pitch = on_mma && can_read_values_unpadded(&own, job) ? own.width : own.pitch;
    VOXEN_TRY(make_ready(ctx, &own, job, on_mma ? own.out.dtype : voxen_wide_dtype(own.out.dtype)));
    voxen_count_route(ctx, on_mma ? VOXEN_ROUTE_ATTENTION_MMA : VOXEN_ROUTE_ATTENTION_PLAIN);
    if (job->grad_out)
        return differentiate(ctx, &own, job, on_mma);
    return (on_mma ? voxen_attend_on_mma : voxen_attend_plainly)(ctx, &own);
}
