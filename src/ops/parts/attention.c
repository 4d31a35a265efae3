#include "ops/parts/attention.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/indices.h"
#include "core/matrix.h"

#include <float.h>
#include <inttypes.h>

voxen_status voxen_check_heads(voxen_context *ctx, int64_t channels, int32_t heads, bool rotates)
{
    if (heads < 1 || channels < heads || channels % heads != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%d heads do not divide %" PRId64 " channels",
                          heads, channels);
    const int64_t width = channels / heads;
    if (width > VOXEN_MAX_HEAD_WIDTH)
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "a head has %" PRId64 " channels, but may have at most %d", width,
                          VOXEN_MAX_HEAD_WIDTH);
    if (rotates && width % (2L * VOXEN_ROTARY_AXES) != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "a head has %" PRId64 " channels, but rotary positions need a multiple "
                          "of %d",
                          width, 2 * VOXEN_ROTARY_AXES);
    return VOXEN_OK;
}

voxen_status voxen_check_positions(voxen_context *ctx, const voxen_matrix *positions, int64_t rows)
{
    if (voxen_dtype_size(positions->dtype) < sizeof(float))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "positions is %s; it must be f32, f64 or i32",
                          voxen_dtype_name(positions->dtype));
    return voxen_check_matrix(ctx, "positions", positions, rows, VOXEN_ROTARY_AXES,
                              positions->dtype);
}

voxen_status voxen_run_attention(voxen_context *ctx, voxen_attention_job job)
{
    const int64_t width = job.out->cols / job.heads;
    if (job.scale == 0)
        job.scale = 1 / sqrt((double)width);
    if (job.inputs[VOXEN_QUERIES].rows > 0 && job.inputs[VOXEN_KEYS].rows > 0)
        return ctx->primitives->attend(ctx, &job);
    for (int i = 0; job.grad_out && i < VOXEN_ATTENTION_INPUTS; i++)
        VOXEN_TRY(voxen_zero(ctx, &job.gradients[i]));
    if (!job.grad_out && job.log_sums)
        VOXEN_TRY(voxen_zero(ctx, job.log_sums));
    return job.grad_out ? VOXEN_OK : voxen_zero(ctx, job.out);
}

/* The calls of their own. */

static voxen_status read_patches(voxen_context *ctx, voxen_patches *patches,
                                 const voxen_attention *given)
{
    const voxen_matrix *starts = given->starts, *key_starts = given->key_starts;
    VOXEN_CHECK_NOT_NULL(ctx, starts);
    if (given->patch_size < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "patch_size must not be negative");
    if (key_starts && (given->order || given->patch_size || given->positions))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "key_starts goes without an order, a patch_size and positions");
    const int64_t queries = given->queries.rows;
    VOXEN_TRY(voxen_check_starts(ctx, "starts", starts, starts->rows, queries, given->trusted));
    if (key_starts)
        VOXEN_TRY(voxen_check_starts(ctx, "key_starts", key_starts, starts->rows, given->keys.rows,
                                     given->trusted));
    if (given->order)
        VOXEN_TRY(voxen_check_order(ctx, "order", given->order, queries, given->trusted));
    *patches = (voxen_patches){starts->data, (key_starts ? key_starts : starts)->data,
                               given->order ? given->order->data : NULL, (int32_t)starts->rows - 1,
                               given->patch_size};
    return VOXEN_OK;
}

static const char *const INPUT_NAMES[] = {"queries", "keys", "values"};

static voxen_status check_like(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                               const voxen_matrix *like)
{
    return voxen_check_matrix(ctx, name, matrix, like->rows, like->cols, like->dtype);
}

static voxen_status read_job(voxen_context *ctx, voxen_attention_job *job,
                             const voxen_attention *attention)
{
    voxen_attention given;
    VOXEN_CHECK_NOT_NULL(ctx, attention);
    VOXEN_TRY(voxen_read_options(ctx, "attention", &given, sizeof given, attention));
    const voxen_matrix *queries = &given.queries;
    VOXEN_TRY(voxen_check_float_matrix(ctx, "queries", queries, VOXEN_ANY, VOXEN_ANY));
    VOXEN_TRY(voxen_check_matrix(ctx, "keys", &given.keys,
                                 given.key_starts ? VOXEN_ANY : queries->rows, queries->cols,
                                 queries->dtype));
    VOXEN_TRY(check_like(ctx, "values", &given.values, &given.keys));
    VOXEN_TRY(check_like(ctx, "out", job->out, queries));
    VOXEN_TRY(voxen_check_heads(ctx, queries->cols, given.heads, given.positions != NULL));
    if (job->log_sums)
        VOXEN_TRY(voxen_check_matrix(ctx, "log_sums", job->log_sums, queries->rows, given.heads,
                                     voxen_wide_dtype(queries->dtype)));
    if (!(given.scale >= 0 && given.scale <= FLT_MAX))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "scale is %g; it must be positive", given.scale);
    if (given.positions) {
        VOXEN_TRY(voxen_check_positions(ctx, given.positions, queries->rows));
        if (!(given.rotary_base > 0 && given.rotary_base <= FLT_MAX))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "rotary_base is %g; it must be positive",
                              given.rotary_base);
        job->rotation = (voxen_rotation){*given.positions, NULL, {1, 1, 1}, given.rotary_base};
    }
    job->inputs[VOXEN_QUERIES] = given.queries;
    job->inputs[VOXEN_KEYS] = given.keys;
    job->inputs[VOXEN_VALUES] = given.values;
    job->heads = given.heads;
    job->scale = given.scale;
    return read_patches(ctx, &job->patches, &given);
}

static voxen_status check_apart(voxen_context *ctx, const char *name, const voxen_matrix *result,
                                const voxen_matrix *inputs)
{
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        VOXEN_TRY(voxen_check_disjoint(ctx, name, result, INPUT_NAMES[i], &inputs[i]));
    return VOXEN_OK;
}

static voxen_status attend(voxen_context *ctx, voxen_attention_job job,
                           const voxen_attention *attention)
{
    VOXEN_TRY(read_job(ctx, &job, attention));
    VOXEN_TRY(check_apart(ctx, "out", job.out, job.inputs));
    if (job.log_sums) {
        VOXEN_TRY(check_apart(ctx, "log_sums", job.log_sums, job.inputs));
        VOXEN_TRY(voxen_check_disjoint(ctx, "log_sums", job.log_sums, "out", job.out));
    }
    return voxen_run_attention(ctx, job);
}

voxen_status voxen_attend(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *log_sums,
                          const voxen_attention *attention)
{
    return VOXEN_CALL(
        ctx, attend(ctx, (voxen_attention_job){.out = out, .log_sums = log_sums}, attention));
}

static voxen_status differentiate(voxen_context *ctx, voxen_attention_job job,
                                  const voxen_attention *attention)
{
    const voxen_matrix *gradients = job.gradients, *log_sums = job.log_sums;
    VOXEN_CHECK_NOT_NULL(ctx, gradients);
    VOXEN_CHECK_NOT_NULL(ctx, log_sums);
    VOXEN_TRY(read_job(ctx, &job, attention));
    VOXEN_TRY(check_like(ctx, "grad_out", job.grad_out, job.out));
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++) {
        const char *name = "one of gradients";
        VOXEN_TRY(check_like(ctx, name, &gradients[i], &job.inputs[i]));
        VOXEN_TRY(check_apart(ctx, name, &gradients[i], job.inputs));
        VOXEN_TRY(voxen_check_disjoint(ctx, name, &gradients[i], "grad_out", job.grad_out));
        VOXEN_TRY(voxen_check_disjoint(ctx, name, &gradients[i], "out", job.out));
        for (int other = 0; other < i; other++)
            VOXEN_TRY(voxen_check_disjoint(ctx, name, &gradients[i], "another", &gradients[other]));
    }
    return voxen_run_attention(ctx, job);
}

voxen_status voxen_attend_gradient(voxen_context *ctx, const voxen_matrix gradients[3],
                                   const voxen_matrix *grad_out, const voxen_matrix *out,
                                   const voxen_matrix *log_sums, const voxen_attention *attention)
{
    const voxen_attention_job job = {
        .out = out, .log_sums = log_sums, .grad_out = grad_out, .gradients = gradients};
    return VOXEN_CALL(ctx, differentiate(ctx, job, attention));
}
