/* A frame's output as a dense array. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "net/runner/runner.h"

#include <float.h>
#include <string.h>

static voxen_status describe(voxen_context *ctx, voxen_dense_job *job, const voxen_tensor *output,
                             const voxen_port *port)
{
    if (!output || !output->map || !voxen_is_float(output->features.dtype))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the latest frame has no features on voxels as its output %d",
                          port->index);
    const voxen_coord_set *set = &output->map->set;
    job->features = output->features;
    job->coords = set->coords;
    job->dims = set->dims;
    job->is_padded = set->is_padded;
    memcpy(job->shape, port->spatial_shape, sizeof job->shape);
    double cells = 1;
    for (int32_t axis = 0; axis < set->dims; axis++)
        cells *= set->tensor_stride[axis] == 1 && job->shape[axis] > 0 ? job->shape[axis] : 0;
    if (cells == 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "the output has no spatial shape, or a tensor stride other than 1");
    const int64_t channels = output->features.cols;
    if (!voxen_is_float(job->dense.dtype) || (double)job->dense.cols != cells * (double)channels)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "dense must have a floating-point type and %.0f columns",
                          cells * (double)channels);
    job->largest = job->dense.dtype == VOXEN_F16 ? VOXEN_LARGEST_F16 : FLT_MAX;
    const bool is_last = port->layout == VOXEN_LAYOUT_CHANNELS_LAST;
    job->cell_stride = is_last ? channels : 1;
    job->channel_stride = is_last ? 1 : (int64_t)cells;
    return VOXEN_OK;
}

static voxen_status write_dense(voxen_context *ctx, const voxen_dense_job *job)
{
    VOXEN_TRY(voxen_check_float_matrix(ctx, "dense", &job->dense, VOXEN_ANY, VOXEN_ANY));
    VOXEN_TRY(voxen_zero(ctx, &job->dense));
    return job->features.rows > 0 ? ctx->primitives->write_dense(ctx, job) : VOXEN_OK;
}

static voxen_status write_and_check(const voxen_runner *runner, voxen_dense_job job)
{
    voxen_context *ctx = runner->inner;
    voxen_fault fault = {0};
    job.fault = voxen_scratch(ctx, sizeof fault, "a flag");
    if (!job.fault)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(ctx->primitives->runtime->fill(ctx, job.fault, 0, sizeof fault, sizeof fault, 1));
    VOXEN_TRY(write_dense(ctx, &job));
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &fault, job.fault, sizeof fault));
    return voxen_runner_explain(ctx, runner, fault);
}

static voxen_status densify(voxen_context *ctx, voxen_runner *runner, const voxen_matrix *dense,
                            const voxen_port *port)
{
    VOXEN_TRY(voxen_runner_enter(ctx, runner));
    VOXEN_CHECK_NOT_NULL(ctx, port);
    VOXEN_TRY(voxen_check_view(ctx, "dense", dense));
    voxen_context *inner = runner->inner;
    voxen_dense_job job = {*dense, .fault = inner->ledger ? &inner->report->fault : NULL};
    VOXEN_TRY(describe(ctx, &job, voxen_runner_output(runner, port->index), port));
    return voxen_runner_pass_on(
        ctx, runner,
        VOXEN_CALL(inner, inner->ledger ? write_dense(inner, &job) : write_and_check(runner, job)));
}

voxen_status voxen_runner_dense(voxen_context *ctx, voxen_runner *runner, const voxen_matrix *dense,
                                const voxen_port *port)
{
    return VOXEN_CALL(ctx, densify(ctx, runner, dense, port));
}
