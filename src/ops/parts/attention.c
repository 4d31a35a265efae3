#include "ops/parts/attention.h"

#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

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

typedef voxen_status column_check(voxen_context *ctx, const char *name, int32_t *values,
                                  int64_t count, int64_t places);

static voxen_status check_starts(voxen_context *ctx, const char *name, int32_t *starts,
                                 int64_t count, int64_t places)
{
    for (int64_t i = 1; i < count; i++)
        if (starts[i] < starts[i - 1])
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s falls from %d to %d", name, starts[i - 1],
                              starts[i]);
    if (starts[0] != 0 || starts[count - 1] != places)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s goes from %d to %d, not from 0 to %" PRId64,
                          name, starts[0], starts[count - 1], places);
    return VOXEN_OK;
}

/* It marks a row as listed by inverting the value at its number. */
static voxen_status check_order(voxen_context *ctx, const char *name, int32_t *order, int64_t count,
                                int64_t places)
{
    for (int64_t i = 0; i < count; i++)
        if (order[i] < 0 || order[i] >= places)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s holds %d, but there are %" PRId64 " rows",
                              name, order[i], places);
    for (int64_t i = 0; i < count; i++) {
        const int32_t row = order[i] < 0 ? ~order[i] : order[i];
        if (order[row] < 0)
            return voxen_fail(ctx, VOXEN_ERR_RANGE, "%s lists row %d twice", name, row);
        order[row] = ~order[row];
    }
    return VOXEN_OK;
}

/* `check` is null for a column that is trusted. */
static voxen_status check_column(voxen_context *ctx, const char *name, const voxen_matrix *column,
                                 int64_t count, int64_t places, column_check *check)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, column, count, 1, VOXEN_I32));
    if (count > 1 && column->stride != 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has gaps between its rows", name);
    if (!check || count == 0)
        return VOXEN_OK;
    int32_t *values = voxen_host_allocate(ctx, (size_t)count, sizeof *values, name);
    if (!values)
        return VOXEN_ERR_MEMORY;
    voxen_status status = voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, values, column->data,
                                           (size_t)count * sizeof *values);
    if (status == VOXEN_OK)
        status = check(ctx, name, values, count, places);
    free(values);
    return status;
}

static voxen_status read_patches(voxen_context *ctx, voxen_patches *patches,
                                 const voxen_attention *given)
{
    const voxen_matrix *starts = given->starts, *key_starts = given->key_starts;
    VOXEN_CHECK_NOT_NULL(ctx, starts);
    if (starts->rows < 1 || given->patch_size < 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "starts must have a row, and patch_size must not be negative");
    if (key_starts && (given->order || given->patch_size || given->positions))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "key_starts goes without an order, a patch_size and positions");
    const int64_t queries = given->queries.rows;
    column_check *check = given->trusted ? NULL : check_starts;
    VOXEN_TRY(check_column(ctx, "starts", starts, starts->rows, queries, check));
    if (key_starts)
        VOXEN_TRY(check_column(ctx, "key_starts", key_starts, starts->rows, given->keys.rows, check));
    if (given->order)
        VOXEN_TRY(check_column(ctx, "order", given->order, queries, queries,
                               given->trusted ? NULL : check_order));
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
                                const voxen_matrix *inputs, int count)
{
    for (int i = 0; i < count; i++)
        VOXEN_TRY(voxen_check_disjoint(ctx, name, result, INPUT_NAMES[i], &inputs[i]));
    return VOXEN_OK;
}

static voxen_status attend(voxen_context *ctx, voxen_attention_job job,
                           const voxen_attention *attention)
{
    VOXEN_TRY(read_job(ctx, &job, attention));
    VOXEN_TRY(check_apart(ctx, "out", job.out, job.inputs, VOXEN_ATTENTION_INPUTS));
    if (job.log_sums) {
        VOXEN_TRY(check_apart(ctx, "log_sums", job.log_sums, job.inputs, VOXEN_ATTENTION_INPUTS));
        VOXEN_TRY(voxen_check_disjoint(ctx, "log_sums", job.log_sums, "out", job.out));
    }
    return voxen_run_attention(ctx, job);
}

voxen_status voxen_attend(voxen_context *ctx, const voxen_matrix *out, const voxen_matrix *log_sums,
                          const voxen_attention *attention)
{
    return VOXEN_CALL(ctx,
                      attend(ctx, (voxen_attention_job){.out = out, .log_sums = log_sums}, attention));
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
        VOXEN_TRY(check_apart(ctx, name, &gradients[i], job.inputs, VOXEN_ATTENTION_INPUTS));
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
