/* The choice of attention's route, and the copies that it needs. */
#include "cuda/attention/attention.h"

#include "core/dtype.h"
#include "cuda/primitives.h"
#include "cuda/runtime/choice.h"

#include <string.h>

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
    return ((uintptr_t)matrix->data | pitch) % 16 == 0 && pitch <= UINT32_MAX;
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
        if (!rotates && given->dtype == dtype && given->cols == cols && starts_on_vectors(given))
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

/* The scale goes into the queries before they are rounded, so it must not cost them their range. */
static bool is_axial(const voxen_head_job *own, const voxen_attention_job *job)
{
    const voxen_matrix *positions = &job->rotation.positions;
    return !job->grad_out && own->width == VOXEN_AXIAL_WIDTH && positions->cols > 0 &&
           positions->dtype != VOXEN_F64 && job->scale >= M_LN2 / 16 && job->scale <= M_LN2 &&
           own->in_pairs && voxen_is_in_pairs(&job->inputs[VOXEN_KEYS], own->heads);
}

static voxen_axis_rotation describe_axes(const voxen_rotation *given)
{
    voxen_axis_rotation rotation = {given->positions.data, given->positions.stride,
                                    given->positions.dtype == VOXEN_I32, .sites = given->sites};
    for (int pair = 0; pair < VOXEN_AXIS_PAIRS; pair++) {
        const double unscaled = voxen_turns_of_pair(given, pair, VOXEN_AXIS_PAIRS);
        for (int axis = 0; axis < VOXEN_ROTARY_AXES; axis++) {
            const double turns = given->scale[axis] * unscaled;
            rotation.turns[axis][pair] = (float2){(float)turns, (float)(turns - (float)turns)};
        }
    }
    return rotation;
}

/* Values need no zeros around them, since the results of the other columns are dropped. */
static voxen_status attend_axially(voxen_context *ctx, voxen_head_job *own,
                                   const voxen_attention_job *job)
{
    const voxen_matrix *values = &job->inputs[VOXEN_VALUES];
    memcpy(own->inputs, job->inputs, sizeof own->inputs);
    own->rotation = describe_axes(&job->rotation);
    own->value_pitch = starts_on_vectors(values) ? own->width : own->pitch;
    if (own->value_pitch == own->pitch) {
        const voxen_head_copy copy = {&own->inputs[VOXEN_VALUES], values, 0};
        VOXEN_TRY(voxen_scratch_matrix(ctx, &own->inputs[VOXEN_VALUES], values->rows,
                                       (int64_t)own->heads * own->pitch, values->dtype, "heads"));
        VOXEN_TRY(voxen_copy_heads(ctx, &copy, 1, job));
    }
    VOXEN_TRY(voxen_rotate_axial_keys(ctx, own));
    return voxen_attend_axially(ctx, own);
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
    voxen_count_route(ctx, on_mma ? VOXEN_ROUTE_ATTENTION_MMA : VOXEN_ROUTE_ATTENTION_PLAIN);
    if (on_mma && is_axial(&own, job))
        return attend_axially(ctx, &own, job);
    VOXEN_TRY(make_ready(ctx, &own, job, on_mma ? own.out.dtype : voxen_wide_dtype(own.out.dtype)));
    if (job->grad_out)
        return differentiate(ctx, &own, job, on_mma);
    return (on_mma ? voxen_attend_on_mma : voxen_attend_plainly)(ctx, &own);
}
