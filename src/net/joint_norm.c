#include "net/joint_norm.h"

#include "core/matrix.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_ARRAYS = 7 };

/* Arrays of one value per channel, on the host. They lie one after the other. */
typedef struct arrays {
    voxen_context *ctx;
    const voxen_norm *norm;
    double *of[MAX_ARRAYS];
} arrays;

static voxen_status allocate(arrays *host)
{
    const size_t channels = (size_t)host->norm->channels;
    double *memory =
        voxen_host_allocate(host->ctx, MAX_ARRAYS * channels, sizeof *memory, "a norm");
    for (int i = 0; memory && i < MAX_ARRAYS; i++)
        host->of[i] = memory + i * channels;
    return memory ? VOXEN_OK : VOXEN_ERR_MEMORY;
}

static voxen_status move(const arrays *host, int which, const void *device, bool to_device)
{
    const int32_t channels = host->norm->channels;
    const voxen_matrix here = voxen_host_matrix(host->of[which], 1, channels, VOXEN_F64);
    const voxen_matrix there =
        voxen_device_matrix(host->ctx, device, 1, channels, host->norm->wide);
    return voxen_matrix_copy(host->ctx, to_device ? &there : &here, to_device ? &here : &there);
}

static voxen_status fetch(const arrays *host, int which, const void *device)
{
    return move(host, which, device, false);
}

static voxen_status store(const arrays *host, int which, void *device)
{
    return move(host, which, device, true);
}

/* Sums the first `count` arrays over all processes. */
static voxen_status add_up(const arrays *host, const voxen_run *run, const voxen_layer *layer,
                           int count)
{
    const voxen_net *net = run->net;
    if (net->collective(net->collective_user, layer->value, host->of[0],
                        (int64_t)count * host->norm->channels))
        return VOXEN_OK;
    return voxen_fail(host->ctx, VOXEN_ERR_DEVICE, "the sum over all processes failed");
}

enum { ROWS, SUM, SQUARES, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };

/* With a momentum of 1, running values become the batch's mean and unbiased variance. */
static voxen_status measure_own(const arrays *host, const voxen_matrix *batch)
{
    voxen_context *ctx = host->ctx;
    voxen_norm own = *host->norm;
    voxen_matrix moments[2];
    for (int i = 0; i < 2; i++) {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &moments[i], 1, own.channels, own.wide, "a norm"));
        VOXEN_TRY(voxen_zero(ctx, &moments[i]));
    }
    own.running_mean = moments[0].data;
    own.running_var = moments[1].data;
    own.momentum = 1;
    VOXEN_TRY(ctx->primitives->norm_statistics(ctx, &own, batch));
    VOXEN_TRY(fetch(host, SUM, own.running_mean));
    VOXEN_TRY(fetch(host, SQUARES, own.running_var));
    const double rows = (double)batch->rows;
    for (int32_t i = 0; i < own.channels; i++) {
        const double mean = host->of[SUM][i];
        host->of[ROWS][i] = rows;
        host->of[SUM][i] = rows * mean;
        host->of[SQUARES][i] = (rows - 1) * host->of[SQUARES][i] + rows * mean * mean;
    }
    return VOXEN_OK;
}

static voxen_status measure(const arrays *host, voxen_run *run, const voxen_layer *layer,
                            const voxen_matrix *batch)
{
    const voxen_norm *norm = host->norm;
    double *const *of = host->of;
    if (batch->rows > 0)
        VOXEN_TRY(measure_own(host, batch));
    VOXEN_TRY(add_up(host, run, layer, SQUARES + 1));
    VOXEN_TRY(fetch(host, WEIGHT, norm->weight));
    VOXEN_TRY(fetch(host, BIAS, norm->bias));
    VOXEN_TRY(fetch(host, RUNNING_MEAN, norm->running_mean));
    VOXEN_TRY(fetch(host, RUNNING_VAR, norm->running_var));

    /* The sums make way for the mean and inv_std, and the parameters for the scale and shift. */
    const double rows = run->slots[layer->value].joint_rows = of[ROWS][0];
    for (int32_t i = 0; i < norm->channels; i++) {
        const double mean = of[SUM][i] / fmax(rows, 1);
        const double deviations = fmax(of[SQUARES][i] - rows * mean * mean, 0);
        if (rows > 0)
            of[RUNNING_MEAN][i] += norm->momentum * (mean - of[RUNNING_MEAN][i]);
        if (rows > 1)
            of[RUNNING_VAR][i] += norm->momentum * (deviations / (rows - 1) - of[RUNNING_VAR][i]);
        of[SUM][i] = mean;
        of[SQUARES][i] = 1 / sqrt(deviations / fmax(rows, 1) + norm->epsilon);
        of[WEIGHT][i] *= of[SQUARES][i];
        of[BIAS][i] -= mean * of[WEIGHT][i];
    }
    VOXEN_TRY(store(host, SUM, norm->mean));
    VOXEN_TRY(store(host, SQUARES, norm->inv_std));
    VOXEN_TRY(store(host, WEIGHT, norm->scale));
    VOXEN_TRY(store(host, BIAS, norm->shift));
    VOXEN_TRY(store(host, RUNNING_MEAN, norm->running_mean));
    return store(host, RUNNING_VAR, norm->running_var);
}

voxen_status voxen_measure_jointly(voxen_context *ctx, voxen_run *run, const voxen_layer *layer,
                                   const voxen_norm *norm, const voxen_matrix *batch)
{
    arrays host = {ctx, norm, {0}};
    VOXEN_TRY(allocate(&host));
    const voxen_status status = measure(&host, run, layer, batch);
    free(host.of[0]);
    return status;
}

enum { GRAD_WEIGHT, GRAD_BIAS, MEAN, INV_STD, SCALE };

/* The gradient with fixed statistics, plus that through them, which is linear in the input. */
static voxen_status differentiate(const arrays *host, voxen_run *run, const voxen_layer *layer,
                                  voxen_norm_gradient job)
{
    voxen_context *ctx = host->ctx;
    double *const *of = host->of;
    const bool has_rows = job.in->rows > 0;
    voxen_matrix terms[2], line[2];
    if (has_rows) {
        VOXEN_TRY(voxen_open_parameter_terms(ctx, run, layer, terms, 2));
        job.batch_statistics = job.accumulate = false;
        job.grad_weight = terms[GRAD_WEIGHT].data;
        job.grad_bias = terms[GRAD_BIAS].data;
        VOXEN_TRY(ctx->primitives->norm_gradient(ctx, &job));
        VOXEN_TRY(fetch(host, GRAD_WEIGHT, job.grad_weight));
        VOXEN_TRY(fetch(host, GRAD_BIAS, job.grad_bias));
    }
    VOXEN_TRY(add_up(host, run, layer, GRAD_BIAS + 1));
    if (!has_rows)
        return voxen_skip_parameters(ctx, run, layer);
    VOXEN_TRY(voxen_add_parameter_terms(ctx, run, layer, terms, 2));
    VOXEN_TRY(fetch(host, MEAN, host->norm->mean));
    VOXEN_TRY(fetch(host, INV_STD, host->norm->inv_std));
    VOXEN_TRY(fetch(host, SCALE, host->norm->scale));
    for (int32_t i = 0; i < host->norm->channels; i++) {
        const double share = -of[SCALE][i] / run->slots[layer->value].joint_rows;
        of[GRAD_WEIGHT][i] *= share * of[INV_STD][i];
        of[GRAD_BIAS][i] = share * of[GRAD_BIAS][i] - of[MEAN][i] * of[GRAD_WEIGHT][i];
    }
    for (int i = 0; i < 2; i++) {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &line[i], 1, job.in->cols, host->norm->wide, "a norm"));
        VOXEN_TRY(store(host, i, line[i].data));
    }
    return voxen_affine(
        ctx, job.grad_in, job.in,
        &(voxen_epilogue){line[GRAD_WEIGHT].data, line[GRAD_BIAS].data, .residual = job.grad_in});
}

voxen_status voxen_differentiate_jointly(voxen_context *ctx, voxen_run *run,
                                         const voxen_layer *layer, const voxen_norm_gradient *job)
{
    arrays host = {ctx, job->norm, {0}};
    VOXEN_TRY(allocate(&host));
    const voxen_status status = differentiate(&host, run, layer, *job);
    free(host.of[0]);
    return status;
}
